from .lesson.acceptance import acceptance_rate as acceptance_rate
from .lesson.ledger import ledger as ledger
from .lesson.models import normal_normal as normal_normal
from .lesson.tour import tour as tour
from .steps.adaptive import AdaptiveMetropolis as AdaptiveMetropolis
from .steps.gibbs import MetropolisWithinGibbs as MetropolisWithinGibbs
from .steps.textbook import MetropolisHastings as MetropolisHastings
