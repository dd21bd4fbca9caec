"""Names that the fit still imports."""

from topla_lc.pipeline.job import Job
from topla_lc.pipeline.needs import Needs

Plan = Needs
Run = Job
