from . import closed_form as closed_form
from . import likelihoods as likelihoods
from .errors import DataError as DataError
from .errors import FitWarning as FitWarning
from .verification.verify import verify as verify
