import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildWithNvcc(build_ext):
    def build_extension(self, extension: Extension) -> None:
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        for source in sorted(Path().glob("*.cu")):
            compiled = f"{self.build_temp}/{source.stem}.o"
            subprocess.run(["nvcc", "-O2", "-Xcompiler", "-fPIC", "-c", source, "-o", compiled], check=True)
            extension.extra_objects.append(compiled)
        super().build_extension(extension)


setup(
    ext_modules=[Extension("hello_cuda", ["module.cpp"], libraries=["cudart_static", "rt", "dl", "pthread"])],
    cmdclass={"build_ext": BuildWithNvcc},
)
