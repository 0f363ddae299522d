"""The shared-memory audit: every selector's answers, judged against a card. It needs no GPU."""

from muhlab.lab.audit.findings import Entry, Flag
from muhlab.lab.audit.walk import Audit, audit

__all__ = ["Audit", "Entry", "Flag", "audit"]
