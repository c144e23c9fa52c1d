"""All scenarios of tool-eval-bench, greedy, through toolspeak and through the same engine's own endpoint.

The package is run as it comes from PyPI, by uv. Each side's results and its report with every scenario's trace are kept
in the folder that `--record` names, and a side whose results are there already is not run again.
"""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.paired import PATIENCE, engine_at, engine_options, sign_test
from tests.support.gateway import gateway_for

PACKAGE = "tool-eval-bench==3.0.0"
SIDES = ("toolspeak", "engine")


def run_side(url, key, model, max_tokens, results):
    command = ["uv", "tool", "run", "--quiet", "--from", PACKAGE, "tool-eval-bench", "run", "--hardmode"]
    command += ["--base-url", f"{url}/v1", "--api-key", key, *(["--model", model] if model else [])]
    command += ["--temperature", "0", "--seed", "1", "--backend-kwargs", json.dumps({"max_tokens": max_tokens})]
    command += ["--timeout", str(PATIENCE), "--json-file", results.name, "--output-dir", results.stem]
    subprocess.run(command, cwd=results.parent, check=True)


def report(folder):
    scores = [json.loads((folder / f"{side}.json").read_text())["scores"] for side in SIDES]
    ours, theirs = ({result["scenario_id"]: result for result in each["scenario_results"]} for each in scores)
    for side, each in zip(SIDES, scores, strict=True):
        print(f"{side}: {each['total_points']} of {each['max_points']} points in {len(ours)} scenarios")
    gains = {name: ours[name]["points"] - theirs[name]["points"] for name in ours}
    better, worse = sum(gain > 0 for gain in gains.values()), sum(gain < 0 for gain in gains.values())
    print(f"toolspeak is better in {better} and worse in {worse}; p = {sign_test(better, worse):.2f} by a sign test.")
    for name in filter(gains.get, gains):
        for side, results in zip(SIDES, (ours, theirs), strict=True):
            print(f"{name}, {side}, {results[name]['points']} points: {results[name]['summary']}")


@click.command(help=__doc__)
@engine_options
@click.option("--max-tokens", default=1024, show_default=True, help="Raise it for a model that reasons.")
@click.option("--record", type=click.Path(path_type=Path), required=True, help="The folder for the results.")
@click.option("--side", "sides", type=click.Choice(SIDES), multiple=True, default=SIDES, help="Run only this side.")
def main(url, key, model, max_tokens, record, sides):
    record.mkdir(parents=True, exist_ok=True)
    for side in (side for side in sides if not (record / f"{side}.json").exists()):
        with ExitStack() as stack:
            address = stack.enter_context(engine_at(url, context=16384))
            if side == "toolspeak":
                address = stack.enter_context(gateway_for(address, engine_key=key)).url
            run_side(address, key, model, max_tokens, record / f"{side}.json")
    if all((record / f"{side}.json").exists() for side in SIDES):
        report(record)


if __name__ == "__main__":
    main()
