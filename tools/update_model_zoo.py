"""Measure every config, and rewrite the metafiles' sizes and the tables that are made from them."""

import os
import re
from pathlib import Path
from typing import Any

import torch
import yaml

from mmcyclemlp.analysis.flops import count_flops

ROOT = Path(__file__).resolve().parents[1]
HEADER = (
    "| Config | Input | Parameters (M) | Multiply-adds (G) | The authors' result | Their weights "
    "|\n|---|---|---|---|---|---|\n"
)


def measure(model: dict[str, Any]) -> None:
    with torch.device("meta"):
        cost, size = count_flops(ROOT / model["Config"])
    measured = {"Parameters": sum(cost.parameters.values()), "FLOPs": sum(cost.multiply_adds.values())}
    model["Metadata"] |= {**measured, "Counted At": "{}x{}".format(*size)}


def row(model: dict[str, Any], page: Path) -> str:
    facts = model["Metadata"]
    scores = [f"{value} {name}" for result in model.get("Results", []) for name, value in result["Metrics"].items()]
    cells = [
        f"[{model['Name']}]({os.path.relpath(ROOT / model['Config'], page.parent)})",
        facts["Counted At"],
        f"{facts['Parameters'] / 1e6:.1f}",
        f"{facts['FLOPs'] / 1e9:.1f}",
        f"{', '.join(scores).replace('Top 1 Accuracy', 'top-1')} ({facts['Results Source']})" if scores else "",
        f"[file]({model['Weights']})" if "Weights" in model else "",
    ]
    return f"| {' | '.join(cells)} |\n"


def main() -> None:
    for name in yaml.safe_load((ROOT / "model-index.yml").read_text())["Import"]:
        content = yaml.safe_load((ROOT / name).read_text())
        for model in content["Models"]:
            measure(model)
        (ROOT / name).write_text(yaml.safe_dump(content, sort_keys=False, width=120))
        marker = f"<!-- table of {name} -->\n"
        for page in (ROOT / "docs/model_zoo.md", *ROOT.glob("configs/*/README.md")):
            table = marker + HEADER + "".join(row(model, page) for model in content["Models"])
            page.write_text(re.sub(re.escape(marker) + r"(\|.*\n)*", table, page.read_text()))


if __name__ == "__main__":
    main()
