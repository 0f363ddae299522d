"""The audit: every selector's answers, judged against a card. It needs no GPU."""

from muhlab.lab.porting.audit.answers import Answer
from muhlab.lab.porting.audit.findings import Entry, Flag
from muhlab.lab.porting.audit.result import Audit
from muhlab.lab.porting.audit.walk import audit

__all__ = ["Answer", "Audit", "Entry", "Flag", "audit"]
