"""How wrong the model is: measurements, the error against them, fitted profiles, and intervals.

On those rest `compare`, for two systems, and `audit`, for vendors' claims.

>>> from maialab import evidence
>>> runs = evidence.load_measurements("serving").where(chip="h200")
>>> evidence.validate(runs).median_error < evidence.validate(runs, software="ideal").median_error
True
"""

from maialab.evidence.calibration import Calibration, calibrate
from maialab.evidence.claims import Claim, audit
from maialab.evidence.comparisons import Bench, Comparison, compare
from maialab.evidence.draws import Draws, Influence, Interval
from maialab.evidence.fitting import BOUNDS
from maialab.evidence.fleets import FleetUncertainty, fleet_uncertainty
from maialab.evidence.holdout import leave_out
from maialab.evidence.judging import Judgement, judge
from maialab.evidence.makers import software_ranges
from maialab.evidence.measurement import Measurements
from maialab.evidence.page import save_page
from maialab.evidence.ratios import Ratio
from maialab.evidence.reading import load_measurements
from maialab.evidence.scores import Errors, Score, Validation
from maialab.evidence.uncertainty import Uncertainty, uncertainty
from maialab.evidence.validation import validate

__all__ = [
    "BOUNDS",
    "Bench",
    "Calibration",
    "Claim",
    "Comparison",
    "Draws",
    "Errors",
    "FleetUncertainty",
    "Influence",
    "Interval",
    "Judgement",
    "Measurements",
    "Ratio",
    "Score",
    "Uncertainty",
    "Validation",
    "audit",
    "calibrate",
    "compare",
    "fleet_uncertainty",
    "judge",
    "leave_out",
    "load_measurements",
    "save_page",
    "software_ranges",
    "uncertainty",
    "validate",
]
