"""pstn-eval"""

import inspect
import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError
from pstn.runtime.io.replacing import replacing_file
from pstn.train.choices import ORBIT, TEST_SETS


@command
@options.argument_or_flag("model", "--model")
@click.option(
    "--data",
    type=options.PATH,
    multiple=True,
    help="Score names on these photos: a folder per class, or EU-Moths' layout. May be repeated.",
)
@click.option("--boxes", type=options.PATH, metavar="DIR", help="Score the detector on a COCO or YOLO export.")
@click.option("--db", type=options.PATH, help="Score a bundle on the visits that people have named.")
@click.option("--species", type=options.PATH, help="With --db: the species list that the nodes use.")
@options.detector
@options.min_size
@click.option("--fold", type=click.IntRange(0), help="The test fold.  [default: the model's own]")
@options.taxonomy
@options.backend
@options.precision
@click.option("--against", type=options.PATH, help="Hold a bundle to this checkpoint; with --db, to this older bundle.")
@click.option(
    "--set", "test_sets", type=click.Choice(TEST_SETS), multiple=True, help="May be repeated.  [default: all]"
)
@click.option("--turns", type=click.IntRange(1, ORBIT), default=ORBIT, help="Poses per photo in a turned set.")
@click.option(
    "--sheets",
    type=options.PATH,
    multiple=True,
    help="Trap frames, or a folder of them. Specimens are also laid on these, and found by the detector.",
)
@options.not_moths
@click.option("--answers", "answers_file", type=options.PATH, metavar="FILE.csv", help="Write a row per trial.")
@click.option("--pictures", type=options.PATH, metavar="DIR", help="Draw poses and accuracy by angle; or the misses.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def main(data: tuple[Path, ...], boxes: Path | None, db: Path | None, **flags: Any) -> None:
    """Score MODEL, a checkpoint or a bundle, on photos, boxes or reviewed visits."""
    if [data or None, boxes, db].count(None) != 2:
        raise click.UsageError("Give one of --data, --boxes and --db.")
    options.refuse_bundle_flags(
        flags["model"], against=flags["against"], backend=flags["backend"] != "auto", precision=flags["precision"]
    )
    job, given = (_score_photos, "--data") if data else (_score_boxes, "--boxes") if boxes else (_score_visits, "--db")
    context, taken = click.get_current_context(), inspect.signature(job).parameters
    for option in context.command.params:
        if option.name in flags.keys() - taken and context.get_parameter_source(option.name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} is of no use with {given}. Leave it out.")
    flags |= {"data": data, "boxes": boxes, "db": db}
    job(**{name: value for name, value in flags.items() if name in taken})


def _score_visits(
    model: Path,
    db: Path,
    against: Path | None,
    backend: str,
    precision: str | None,
    species: Path | None,
    as_json: bool,
) -> None:
    from pstn.train.evaluation.reviewed import FEWEST_TO_PASS, as_lines, score_reviewed

    summary = score_reviewed(db, model, against, backend, precision, species)
    click.echo(json.dumps(summary) if as_json else "\n".join(as_lines(summary)))
    if summary.get("worse"):
        raise PstnError(
            f"{model} is worse than {against} on these visits (p = {summary['p_value']:.2g}). "
            f"Keep {against}, or review more and teach again."
        )
    if against and summary["visits"] < FEWEST_TO_PASS:
        raise PstnError(
            f"Only {summary['visits']} reviewed visits were not taught, and it takes {FEWEST_TO_PASS} to pass a model. "
            f"Name more with pstn-review {db}, best of another night."
        )


def _score_boxes(
    model: Path,
    boxes: Path,
    detector: str,
    min_size: float,
    backend: str,
    precision: str | None,
    pictures: Path | None,
    as_json: bool,
) -> None:
    from pstn.train.detector.drawn_boxes import read_boxes
    from pstn.train.detector.evaluation import as_line, open_detector, score_boxes

    images = read_boxes(boxes, ["test", "validation"])
    with open_detector(model, detector, min_size, backend, precision) as opened:
        summary = score_boxes(opened, images, pictures)
    click.echo(json.dumps(summary) if as_json else as_line(summary))
    if summary["unreadable"]:
        raise PstnError(f"{summary['unreadable']} images could not be read, and are not in the score. Replace them.")


def _score_photos(
    model: Path,
    data: tuple[Path, ...],
    detector: str,
    fold: int | None,
    taxonomy: Path | None,
    backend: str,
    precision: str | None,
    against: Path | None,
    test_sets: tuple[str, ...],
    turns: int,
    sheets: tuple[Path, ...],
    not_moths: Path | None,
    answers_file: Path | None,
    pictures: Path | None,
    as_json: bool,
) -> None:
    from pstn.runtime.bundle.bundle import Bundle
    from pstn.runtime.detection.sheet.detector import SheetDetector
    from pstn.train.data.not_moths import load_not_moths
    from pstn.train.data.split import Collection
    from pstn.train.data.taxonomy import read_taxonomy
    from pstn.train.data.whole_way import sheet_paths
    from pstn.train.detector.evaluation import open_detector
    from pstn.train.evaluation.names import score_not_moths, score_unlisted
    from pstn.train.evaluation.parity import compare, eager_twin
    from pstn.train.evaluation.predictors import open_predictor, precision_for_parity
    from pstn.train.evaluation.scoring import answer_test_set
    from pstn.train.evaluation.summary import as_csv, as_lines, summarize, unlisted_lines
    from pstn.train.evaluation.whole_way import score_whole_way

    test_sets, parity, frames = test_sets or TEST_SETS, None, sheet_paths(sheets)
    if against and precision is None:
        precision = precision_for_parity(model, backend)
    with open_predictor(model, backend, precision) as predictor:
        collection = Collection.read(*data, classes=predictor.classes, split=predictor.split)
        others = load_not_moths(not_moths, predictor.input_size) if not_moths else None
        more = {
            "unlisted": score_unlisted(predictor, collection, read_taxonomy(taxonomy) if taxonomy else None),
            "not_moths": score_not_moths(predictor, others) if others else None,
        }
        has_known = not set(predictor.classes).isdisjoint(photo.label for photo in collection.photos.values())
        if more["unlisted"] and not (has_known or frames or against or pictures or answers_file):
            found = {key: shares for key, shares in more.items() if shares}
            click.echo(json.dumps(found) if as_json else "\n".join(unlisted_lines(found)))
            return
        photos = predictor.test_photos(collection, fold)
        if frames:
            is_classifier = model.is_file() and detector != "learned"
            with nullcontext(SheetDetector()) if is_classifier else open_detector(model, detector) as finder:
                more["whole_way"] = score_whole_way(predictor, photos, frames, turns, others, finder)
        if against:
            answers, parity = compare(predictor, eager_twin(against, Bundle.open(model)), photos, test_sets, turns)
        else:
            answers = {name: answer_test_set(predictor.answer, photos, name, turns) for name in test_sets}
        if pictures:
            from pstn.train.evaluation.pictures import draw_accuracy_by_angle, draw_poses

            pictures.mkdir(parents=True, exist_ok=True)
            draw_poses(predictor, photos, pictures / "poses.png")
            draw_accuracy_by_angle(answers, pictures / "accuracy-by-angle.png")
    summary = summarize(predictor, photos, answers, parity) | {key: found for key, found in more.items() if found}
    click.echo(json.dumps(summary) if as_json else "\n".join(as_lines(summary)))
    if answers_file:
        with replacing_file(answers_file) as draft:
            draft.write_bytes(as_csv(predictor.classes, answers).encode("utf-8-sig"))
    if parity and parity.fault:
        raise PstnError(f"Parity failed: {parity.fault}. Export {against} again, or use --precision fp32.")
    if photos.unreadable:
        raise PstnError(f"{photos.unreadable} photos could not be read, and are not in the score. Replace them.")
