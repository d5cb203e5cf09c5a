"""The budget of `sweep serve` on each kind of traffic, in front of a stand-in upstream that bills by token.

    python -m benchmarks.budget_control TABLE

TABLE is a Parquet file of RouterBench's prompts: `prompt`, `task`, a split `split0`, and for each model in `LIST_RATES`
the columns MODEL_correct and MODEL_cost, in dollars per 1,000 prompts. A request is billed its logged cost, plus the
list rate for every four characters that the traffic adds.
"""

import asyncio
import collections
import json
import sys
import tempfile
from pathlib import Path

import aiohttp
import numpy as np
import pyarrow.parquet as pq
import torch
from aiohttp import web

from benchmarks.common import SWEEP
from sweeper import load_router
from tests.helpers import ROOT, free_port, search, serving
from tests.serving.harness import parse_metrics
from tests.serving.traffic import TRAFFIC_KINDS

BUDGET = 1.74
REQUEST_COUNT = 2_000
CONCURRENCY = 8
TURN_LENGTH = 200
# Dollars per million input tokens and output tokens. The cheapest model comes first.
LIST_RATES = {
    "mistralai/mistral-7b-chat": (0.2, 0.2),
    "WizardLM/WizardLM-13B-V1.2": (0.3, 0.3),
    "mistralai/mixtral-8x7b-chat": (0.6, 0.6),
    "meta/code-llama-instruct-34b-chat": (0.776, 0.776),
    "zero-one-ai/Yi-34B-Chat": (0.8, 0.8),
    "claude-instant-v1": (0.8, 2.4),
    "meta/llama-2-70b-chat": (0.9, 0.9),
    "gpt-3.5-turbo-1106": (1, 2),
    "claude-v1": (8, 24),
    "claude-v2": (8, 24),
    "gpt-4-1106-preview": (10, 30),
}
TOKEN_RATES = {model: np.array(rates) / 1000 for model, rates in LIST_RATES.items()}


class BillingUpstream:
    """Answers the table's row whose index is in the header X-Row, and adds its price to `bill`."""

    def __init__(self, table):
        self.bill = 0.0
        self._table = table

    async def handle_chat(self, request):
        body = await request.json()
        row = self._table[int(request.headers["X-Row"])]
        model = body["model"]
        input_rate, output_rate = TOKEN_RATES[model]
        # The table has no token counts. The model with the shortest answer gives the closest bound on the prompt's.
        prompt_tokens = min(row[f"{name}_cost"] / rates[0] for name, rates in TOKEN_RATES.items())
        added_length = sum(len(message["content"]) for message in body["messages"]) - len(row["prompt"])
        input_tokens = round(prompt_tokens + added_length / 4)
        output_tokens = round((row[f"{model}_cost"] - prompt_tokens * input_rate) / output_rate)
        self.bill += input_tokens * input_rate + output_tokens * output_rate
        usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
        return web.json_response({"choices": [{"message": {"content": ""}}], "usage": usage})


async def send_traffic(table, row_indices, kind, upstream_port, proxy_url):
    """Return the model that answered each row, the mean bill, and the proxy's metrics."""
    upstream = BillingUpstream(table)
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", upstream.handle_chat)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", upstream_port).start()
    slots = asyncio.Semaphore(CONCURRENCY)
    async with aiohttp.ClientSession(proxy_url, raise_for_status=True) as session:

        async def send_row(index, row_index):
            async with slots:
                body = {
                    "model": "auto",
                    "messages": TRAFFIC_KINDS[kind](table[row_index]["prompt"], index, TURN_LENGTH),
                }
                async with session.post("/v1/chat/completions", json=body, headers={"X-Row": str(row_index)}) as reply:
                    await reply.read()
                    return reply.headers["X-Router-Model"]

        models = await asyncio.gather(*(send_row(*pair) for pair in enumerate(row_indices)))
        async with session.get("/metrics") as reply:
            metrics = parse_metrics(await reply.text())
    await runner.cleanup()
    return models, upstream.bill / len(models), metrics


def sweep_table(path, directory):
    """Return the run directory of a sweep of the table at `path`."""
    predictor, *experts = [{"name": name, "correct": f"{name}_correct", "price": f"{name}_cost"} for name in LIST_RATES]
    data = {"table": str(path), "split": "split0", "features": ["prompt"]}
    config_path = directory / "costs.yaml"
    config_path.write_text(json.dumps({"data": data, "predictor": predictor, "experts": experts}))
    return search(config_path, "search.trials=4", f"goal.budget={BUDGET}").folder.path


def main(path, directory):
    run = sweep_table(path, directory)
    table = pq.read_table(path).to_pylist()
    test_indices = [index for index, row in enumerate(table) if row["split0"] == "test"]
    routes = dict(zip(test_indices, load_router(run).route([table[index] for index in test_indices]), strict=True))
    indices_by_task = collections.defaultdict(list)
    for index in test_indices:
        indices_by_task[table[index]["task"]].append(index)
    expensive_task = max(
        indices_by_task.values(), key=lambda indices: np.mean([table[i][f"{routes[i]}_cost"] for i in indices])
    )
    scenarios = [(kind, kind, test_indices) for kind in TRAFFIC_KINDS]
    scenarios.append(("the most expensive task only", "as in the table", expensive_task))
    price_options = [f"--price={model}={rates[0]},{rates[1]}" for model, rates in TOKEN_RATES.items()]

    print(f"A budget of {BUDGET}, and {REQUEST_COUNT:,} test prompts drawn with replacement, {CONCURRENCY} at a time.")
    for options in (price_options, []):
        print("With --price:" if options else "Without --price:")
        for title, kind, pool in scenarios:
            row_indices = np.random.default_rng(0).choice(pool, REQUEST_COUNT).tolist()
            upstream_port = free_port()
            port = free_port()
            command = [SWEEP, "serve", run, "--upstream", f"http://127.0.0.1:{upstream_port}", "--port", port, *options]
            with serving(command, port, "/health", ROOT) as url:
                models, bill, metrics = asyncio.run(send_traffic(table, row_indices, kind, upstream_port, url))
            pairs = list(zip(row_indices, models, strict=True))
            accuracy = np.mean([table[index][f"{model}_correct"] for index, model in pairs])
            route_accuracy = np.mean([table[index][f"{routes[index]}_correct"] for index in row_indices])
            print(
                f"  {title}: bill {bill:.3f}, /metrics {metrics['router_mean_cost']:.3f}, "
                f"accuracy {accuracy:.2%} against route's {route_accuracy:.2%}, "
                f"route's choice on {np.mean([model == routes[index] for index, model in pairs]):.1%}, "
                f"the cheapest model on {models.count(next(iter(LIST_RATES))) / len(models):.1%}",
                flush=True,
            )


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
