import json
from contextlib import contextmanager

HOSTILE = "</script><img src=x onerror=alert(1)><!-- \"'&amp;"
UNFINISHED = {"shards": 0, "rounds": 0, "seed_coverage": [], "coverage": []}


def cards(page, section="findings"):
    return page.locator(f"#{section} article").all_inner_texts()


def seeds_of(texts):
    return [int(card.split("\nseed ")[-1].partition(",")[0]) for card in texts]


def seeds_shown(page):
    return sorted(seeds_of(cards(page)))


@contextmanager
def edit_findings(run):
    path = run.path / "findings.jsonl"
    findings = [json.loads(line) for line in path.read_text().splitlines()]
    yield findings
    path.write_text("".join(json.dumps(finding) + "\n" for finding in findings))


@contextmanager
def edit_manifest(run):
    manifest = json.loads((run.path / "run.json").read_text())
    yield manifest
    (run.path / "run.json").write_text(json.dumps(manifest))
