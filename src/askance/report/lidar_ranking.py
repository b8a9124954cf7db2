"""Ranks a LiDAR audit's attacks by harm."""

from askance.gates.verdict import MIN_SAMPLES
from askance.lidar.attacks import condition_of
from askance.lidar.attacks.parsing import links_of
from askance.lidar.auditing.results import CLEAN, AuditResults, Row
from askance.report.lidar_words import blind_change

#: A ranking of more rows than this shows only the most harmful severity of each attack.
MOST_RANKED = 20


def family(attack: str) -> object:
    """What the severities of one attack, or of one chain, share. Shrinking and growth are two attacks."""
    if len(links := links_of(attack)) > 1:
        return tuple(map(family, links))
    if change := blind_change(attack):
        return change[0], change[1] > 0
    kind = attack.partition(":")[0]
    return kind if condition_of(attack) or kind in ("model", "hazard", "distribution") else attack


def phantom_score(results: AuditResults, row: Row) -> float:
    """Phantoms for every 100 judged objects of all classes, which puts them on the scale of hazards."""
    objects = sum(clean.objects_judged or 0 for clean in results.select(row.model, attack=CLEAN))
    return 100 * (row.phantoms_per_frame or 0) * results.provenance.data.frames / max(objects, MIN_SAMPLES)


def ranked_rows(results: AuditResults, model: str, class_name: str) -> list[Row]:
    """The rows whose harm was measured, by hazards plus phantoms, the worst first."""
    rows = [row for row in results.select(model, class_name) if row.phantoms_per_frame is not None]
    rows.sort(key=lambda row: (-(row.hazard or 0) - phantom_score(results, row), row.recall_change))
    if len(rows) <= MOST_RANKED:
        return rows
    worst: dict[object, Row] = {}
    for row in rows:
        worst.setdefault(family(row.attack), row)
    return list(worst.values())
