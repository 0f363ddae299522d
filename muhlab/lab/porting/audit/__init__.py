"""The shared-memory audit: every selector's answers, judged against a card. It needs no GPU."""

from muhlab.lab.porting.audit.findings import Entry, Flag
from muhlab.lab.porting.audit.walk import Audit, audit

__all__ = ["Audit", "Entry", "Flag", "audit"]
