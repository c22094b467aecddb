"""Hooks the ninja build in `csrc/build` into setuptools."""

import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).resolve().parent / "csrc" / "build"))
from native_build import REPORT_NAME, build_native, copy_into_checkout


class NinjaBuild(build_ext):
    def run(self) -> None:
        self._built = build_native(self._destination(), Path(self.build_temp))
        copy_into_checkout(self._built)

    def get_outputs(self) -> list[str]:
        return [str(path) for path in getattr(self, "_built", [self._destination() / REPORT_NAME])]

    def get_output_mapping(self) -> dict[str, str]:
        return {}

    def _destination(self) -> Path:
        return Path(self.get_ext_fullpath(self.extensions[0].name)).parent


setup(
    ext_modules=[Extension("maskedncm_fast._native._cpu", sources=[], optional=True)],
    cmdclass={"build_ext": NinjaBuild},
)
