"""The results of an image's checks, with the cause of each failure."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from pydantic import TypeAdapter, ValidationError

from envkit.diagnose.causes import catalogue
from envkit.in_image.common.redaction import redact
from envkit.support.errors import BuildError, NoGpuError

FORMAT = 1


@dataclass(frozen=True)
class CheckResult:
    name: str
    status: Literal["passed", "failed", "skipped"]
    gpu: bool
    detail: str = ""
    seconds: float = 0
    output: str = ""
    cause: str = ""
    remedy: str = ""
    node: str = ""


@dataclass(frozen=True)
class NetworkReport:
    expected: str
    """`infiniband`, `slingshot`, `efa` or `tcp`, and `none` on a single node."""
    used: str | None
    """As NCCL names it, such as `IB` or `Socket`. It is `tcp` for an all-reduce without NCCL."""
    gpudirect: bool
    bus_gbps: float | None
    """In gigabytes a second."""
    provider: str | None = None
    """libfabric's."""


@dataclass(frozen=True)
class Report:
    status: int
    """0 passed, 1 a check failed, 3 GPU checks could not run."""
    checks: tuple[CheckResult, ...]
    gpus: tuple[str, ...] = ()
    bad_nodes: tuple[str, ...] = ()
    format: Literal[1] = 1
    network: NetworkReport | None = None
    """If an all-reduce ran."""


def read_report(path: Path) -> Report:
    """What the check runner wrote, with causes added."""
    try:
        report = TypeAdapter(Report).validate_json(path.read_bytes())
    except ValidationError:
        message = f"The image's checks gave no report of format {FORMAT}."
        raise BuildError(message, remedy="Upgrade envkit, or build the image again.") from None
    return replace(report, checks=tuple(map(explained, report.checks)))


def explained(result: CheckResult) -> CheckResult:
    result = replace(result, detail=redact(result.detail), output=redact(result.output))
    no_gpu = result.status == "skipped" and result.detail.startswith("no GPU:")
    if result.status != "failed" and not no_gpu:
        return result
    from envkit.diagnose.explain import explain_text

    if found := explain_text(f"{result.output}\n{result.detail}"):
        return replace(result, cause=found[0].cause, remedy=found[0].remedy)
    if no_gpu:
        return replace(
            result, cause=NoGpuError.default_cause, remedy=catalogue()[NoGpuError.default_cause].remedy
        )
    return result


def junit(report: Report, title: str) -> str:
    """A GPU check that was owed and skipped counts as an error, since CI servers show a skip as green."""
    suite = ElementTree.Element("testsuite", name=title, tests=str(len(report.checks)))
    for result in report.checks:
        attributes = {"classname": result.node or title, "name": result.name, "time": str(result.seconds)}
        case = ElementTree.SubElement(suite, "testcase", attributes)
        if result.status != "passed":
            owed = report.status == NoGpuError.exit_status and result.gpu and "gpu2_" not in result.name
            tag = "failure" if result.status == "failed" else "error" if owed else "skipped"
            ElementTree.SubElement(case, tag, message=result.detail, type=result.cause).text = result.remedy
        ElementTree.SubElement(case, "system-out").text = result.output
    for counter, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(counter, str(len(suite.findall(f"testcase/{tag}"))))
    top = ElementTree.Element("testsuites")
    top.append(suite)
    ElementTree.indent(top)
    # XML cannot hold control characters, such as those of coloured output, even escaped.
    text = ElementTree.tostring(top, encoding="unicode")
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "", text) + "\n"
