"""An image that `build` refuses after its audit cannot be used by another way."""

import pytest

from envkit import BuildError, Stack
from tests.helpers.index import running_index, wheel
from tests.helpers.libraries import MODULE, compile_to, with_gpu_code
from tests.helpers.registry import running_registry
from tests.helpers.stacks import define


def test_run_check_and_push_refuse_it_too_and_audit_and_size_still_work(tmp_path, monkeypatch):
    code = compile_to(tmp_path / MODULE, with_gpu_code("sm_80")).read_bytes()
    with running_index() as index, running_registry() as registry:
        for name, value in registry.env.items():
            monkeypatch.setenv(name, value)
        index.add(wheel("old-kernels", "1", files={MODULE: code}))
        path = define(tmp_path, dependencies=["old-kernels"], index=[{"name": "local", "url": index.url}])
        stack = Stack.open(path)
        image = stack.image()
        uses = (
            lambda: stack.build(out=tmp_path / "out"),
            lambda: image.run(["true"]),
            lambda: image.check(gpu=False),
            lambda: image.push(f"{registry.host}/refused:1", plain_http=True),
        )
        for use in uses:
            with pytest.raises(BuildError, match="would not work") as refusal:
                use()
            assert 'allow = ["no-kernel-image:old-kernels"]' in refusal.value.remedy
    assert not list(tmp_path.glob("out/*"))
    assert [finding.cause for finding in image.audit().errors] == ["no-kernel-image"]
    assert "old-kernels" in [package.name for package in image.size()]
