#!/usr/bin/env bash
# Installs the package offline, runs the GPU tests and benchmarks, and writes their results to
# $OUT, or to benchmarks/results/gpu. The stages share one time limit of under ten minutes.
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
out=${OUT:-$root/benchmarks/results/gpu}
python=${PYTHON:-python3}
mkdir -p "$out" && out=$(cd "$out" && pwd) || exit 1
site=$(mktemp -d) || exit 1
trap 'rm -rf "$site"' EXIT
# Away from the checkout, so that Python imports the installed package.
cd "$site" || exit 1
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH}
# Some containers turn TF32 on, and the baselines would then fail their check of the answers.
unset TORCH_ALLOW_TF32_CUBLAS_OVERRIDE

# stage NAME ARGUMENTS...: runs Python, and keeps what it prints in NAME.log.
stage() {
  echo "== $1"
  timeout --kill-after=3 $((SECONDS < 580 ? 580 - SECONDS : 1)) "$python" "${@:2}" >"$out/$1.log" 2>&1
  local status=$?
  tail -n 30 "$out/$1.log"
  [ $status -eq 0 ] || echo "== $1 failed with status $status; see $out/$1.log" >&2
  return $status
}

stage install -m pip install --verbose --no-index --no-build-isolation --no-deps \
  --target "$site" "$root" || exit 1
stage info -m maskedncm_fast info || exit 1
if ! grep -q '^cuda_available: True' "$out/info.log"; then
  echo "The CUDA kernels cannot run here: see cuda_absent_because above." >&2
  exit 1
fi
# Wrong kernels are not worth timing.
stage tests -m pytest -q -m gpu -p no:cacheprovider "$root/tests/cuda" || exit 1
rm -f "$root/benchmarks/results/table.md"
stage benchmarks -m pytest -q "$root/benchmarks/bench_cuda.py" \
  --benchmark-json "$out/timings.json"
status=$?
{
  grep '^cuda_devices' "$out/info.log"
  echo
  cat "$root/benchmarks/results/table.md"
} >"$out/figures.md"
echo "The figures are in $out/figures.md"
exit $status
