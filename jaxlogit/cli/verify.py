"""`jaxlogit verify`."""

from pathlib import Path

from jaxlogit.text import printable
from jaxlogit.verification.builtin import verify_closed_forms
from jaxlogit.verification.derivation_file import verify_file


def verify(derivation: Path | None = None) -> int:
    reports = verify_closed_forms() if derivation is None else verify_file(derivation)
    for name, report in reports.items():
        print(f"{printable(name)}: {report}\n")
    passed = sum(report.ok for report in reports.values())
    overflowing = sum(report.algebra_ok for report in reports.values()) - passed
    rest = f" Right algebra that overflows: {overflowing}." if overflowing else ""
    print(f"{passed} of {len(reports)} passed.{rest}")
    return 0 if passed == len(reports) else 1
