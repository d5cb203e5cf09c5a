"""The two-stage losses of Mao, Mohri, Mohri and Zhong (NeurIPS 2023), as pure functions."""

from losses.deferral import predictor_rejector_deferral_loss, score_based_deferral_loss
from losses.surrogates import SURROGATES
from losses.two_stage import predictor_rejector_loss, score_based_loss

__all__ = [
    "SURROGATES",
    "predictor_rejector_deferral_loss",
    "predictor_rejector_loss",
    "score_based_deferral_loss",
    "score_based_loss",
]
