"""`--verbose` shows the traceback of a failure on a real Ray worker."""

import json

import click

from sweeper import cli
from tests.helpers import image_table, space, start, write

USER_CODE = """
import torch

def compute_loss(log_p):
    if len(log_p) != 4:
        raise KeyError("only in training")
    return -log_p

def check_gradient(gradient):
    raise KeyError("only in training")

def build_model(classes):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(classes))
    model(torch.zeros(1, 3, 12, 12))
    model[1].weight.register_hook(check_gradient)
    return model
"""


def run_failing_command(directory, *arguments):
    """Run `sweep` with `arguments` and `--verbose` beside `USER_CODE`, and return the lines of its standard error."""
    (directory / "mine.py").write_text(USER_CODE)
    process = start(*arguments, "--verbose", cwd=directory)
    output, errors = process.communicate(timeout=900)
    assert process.returncode == 1, output + errors
    assert "Traceback" not in output
    return errors.splitlines()


def test_every_command_has_the_option():
    for command in (cli.sweep, *cli.sweep.commands.values()):
        assert "--verbose" in command.get_help(click.Context(command))


def test_sweep_shows_the_workers_traceback(tmp_path):
    config_path = write(tmp_path, spec=space(space={"surrogate": "mine:compute_loss"}, search={"trials": 2}))
    *log_lines, message = run_failing_command(tmp_path, "--space", config_path)
    assert any(line.endswith('mine.py", line 6, in compute_loss') for line in log_lines)
    assert message == "Training failed: KeyError: 'only in training'. Finished trials are kept."


def test_precompute_shows_the_workers_traceback(tmp_path):
    image_table(tmp_path / "images.parquet")
    model = {"model": "mine:build_model", "epochs": 1}
    models = {"dataset": "images.parquet", "predictor": model | {"name": "a"}, "experts": [model | {"name": "b"}]}
    (tmp_path / "models.yaml").write_text(json.dumps(models))
    log_lines = run_failing_command(tmp_path, "precompute", "--models", "models.yaml", "--out", "outputs")
    assert any(line.endswith('mine.py", line 10, in check_gradient') for line in log_lines)
