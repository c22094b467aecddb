#!/usr/bin/env bash
# Installs the package offline, runs the GPU tests and benchmarks, and writes their results to
# $OUT, or to benchmarks/results/gpu. The stages' time limits add up to under ten minutes.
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

# stage NAME SECONDS ARGUMENTS...: runs Python, and keeps what it prints in NAME.log.
stage() {
  echo "== $1"
  timeout --kill-after=3 "$2" "$python" "${@:3}" >"$out/$1.log" 2>&1
  local status=$?
  tail -n 30 "$out/$1.log"
  [ $status -eq 0 ] || echo "== $1 failed with status $status; see $out/$1.log" >&2
  return $status
}

stage install 220 -m pip install --verbose --no-index --no-build-isolation --no-deps \
  --target "$site" "$root" || exit 1
stage info 30 -m maskedncm_fast info || exit 1
if ! grep -q '^cuda_available: True' "$out/info.log"; then
  echo "The CUDA kernels cannot run here: see cuda_absent_because above." >&2
  exit 1
fi
# Wrong kernels are not worth timing.
stage tests 220 -m pytest -q -m gpu -p no:cacheprovider "$root/tests/cuda" || exit 1
rm -f "$root/benchmarks/results/table.md"
stage benchmarks 100 -m pytest -q "$root/benchmarks/bench_cuda.py" \
  --benchmark-json "$out/timings.json"
status=$?
{
  grep '^cuda_devices' "$out/info.log"
  echo
  cat "$root/benchmarks/results/table.md"
} >"$out/figures.md"
echo "The figures are in $out/figures.md"
exit $status
