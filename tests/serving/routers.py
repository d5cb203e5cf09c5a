"""Small routers over simulated prompts."""

import numpy as np

from sweeper.serving.settings import TokenRates
from tests.helpers import search, space, write
from tests.upstream import OUTPUT_TOKENS

EASY = "what is 3 plus 4 here"
HARD = "prove that 5 divides 9 factorial"
TOKEN_RATES = {"small": TokenRates(1e-3, 2e-3), "medium": TokenRates(0.01, 0.02), "large": TokenRates(0.03, 0.06)}
CALL_PRICES = {"small": 0.1, "medium": 2, "large": 5}


def make_prompts(count, seed, max_padding=0):
    """Return prompts, and whether each is hard. Each ends with up to `max_padding` words that tell nothing."""
    random = np.random.default_rng(seed)
    is_hard = random.random(count) < 0.4
    forms = ["what is {} plus {} here", "prove that {} divides {} factorial"]
    prompts = [
        forms[int(hard)].format(*random.integers(999, size=2)) + " please" * random.integers(max_padding + 1)
        for hard in is_hard
    ]
    return prompts, is_hard


def get_accuracies(is_hard):
    return {"small": 0.95 - 0.8 * is_hard, "medium": 0.9 - 0.3 * is_hard, "large": 0.93 + 0 * is_hard}


def sweep_prompts(directory, prompts, is_hard, prices, budget, **features):
    """Return the run directory of a sweep. `prices` maps each model to a number or to a price for each row."""
    random = np.random.default_rng(1)
    columns = {model: random.random(len(prompts)) < accuracy for model, accuracy in get_accuracies(is_hard).items()}
    columns |= {f"{model}_price": np.broadcast_to(price, len(prompts)) for model, price in prices.items()}
    predictor, *experts = [{"name": model, "correct": model, "price": f"{model}_price"} for model in prices]
    config = space(
        data={"table": "answers.parquet", "features": ["question", *features]},
        predictor=predictor,
        experts=experts,
        goal={"budget": budget},
        search={"trials": 4},
    )
    return search(write(directory, columns | features | {"question": prompts}, config), "space.epochs=3").folder.path


def sweep_flat_prices(directory):
    """Return a run whose prices are `CALL_PRICES`, whose budget is 3, and which also reads the feature "tier"."""
    tiers = np.random.default_rng(2).choice(["free", "paid"], 1500)
    return sweep_prompts(directory, *make_prompts(1500, 0), CALL_PRICES, 3, tier=tiers)


def sweep_token_prices(directory):
    """Return a run whose prices follow `TOKEN_RATES`, and whose budget is 1."""
    prompts, is_hard = make_prompts(1500, 0, max_padding=60)
    input_tokens = np.array([len(prompt) / 4 for prompt in prompts])
    prices = {model: rates.input * input_tokens + rates.output * OUTPUT_TOKENS for model, rates in TOKEN_RATES.items()}
    return sweep_prompts(directory, prompts, is_hard, prices, 1)
