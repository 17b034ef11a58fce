"""The summary and the page of an audit."""

from deepxplore_py.reporting.audit.page import audit_page
from deepxplore_py.reporting.audit.text import PAGE, SUSPECTS

__all__ = ["PAGE", "SUSPECTS", "audit_page"]
