"""pstn-eval"""

import inspect
import json
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pstn.runtime.commands import options
from pstn.runtime.commands.shell import command
from pstn.runtime.errors import PstnError
from pstn.runtime.io.replacing import replacing_file
from pstn.train.choices import END_TO_END, ORBIT, TEST_SETS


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
    if len([source for source in (data, boxes, db) if source]) != 1:
        raise click.UsageError("Give one of --data, --boxes and --db.")
    options.refuse_bundle_flags(
        flags["model"], against=flags["against"], backend=flags["backend"] != "auto", precision=flags["precision"]
    )
    if data:
        _run(_score_photos, "--data", flags, data=data)
    elif boxes:
        _run(_score_boxes, "--boxes", flags, boxes=boxes)
    else:
        _run(_score_visits, "--db", flags, db=db)


def _run(job: Callable[..., None], source_flag: str, flags: dict[str, Any], **source: object) -> None:
    """Call `job` with the flags that it has parameters for. Any other flag that the user gave is an error."""
    context = click.get_current_context()
    parameters = inspect.signature(job).parameters
    unused = flags.keys() - parameters
    for option in context.command.params:
        if option.name in unused and context.get_parameter_source(option.name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} is of no use with {source_flag}. Leave it out.")
    job(**source, **{name: value for name, value in flags.items() if name in parameters})


def _print(summary: dict[str, Any], as_lines: Callable[[dict[str, Any]], Iterable[str]], as_json: bool) -> None:
    click.echo(json.dumps(summary) if as_json else "\n".join(as_lines(summary)))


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
    _print(summary, as_lines, as_json)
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
    from pstn.train.detector.evaluation import describe_scores, open_detector, score_boxes

    images = read_boxes(boxes, ["test", "validation"])
    with open_detector(model, detector, min_size, backend, precision) as opened:
        summary = score_boxes(opened, images, pictures)
    click.echo(json.dumps(summary) if as_json else describe_scores(summary))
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
    from pstn.train.data.end_to_end import sheet_paths
    from pstn.train.data.not_moths import load_not_moths
    from pstn.train.data.split import Collection
    from pstn.train.data.taxonomy import read_taxonomy
    from pstn.train.detector.evaluation import open_detector
    from pstn.train.evaluation.end_to_end import score_end_to_end
    from pstn.train.evaluation.names import score_not_moths, score_unlisted
    from pstn.train.evaluation.parity import compare, load_exported_checkpoint
    from pstn.train.evaluation.predictors import open_predictor, precision_for_parity
    from pstn.train.evaluation.scoring import answer_test_set
    from pstn.train.evaluation.summary import as_csv, as_lines, summarize, unlisted_lines

    test_sets = test_sets or TEST_SETS
    frames = sheet_paths(sheets)
    if against and precision is None:
        precision = precision_for_parity(model, backend)
    with open_predictor(model, backend, precision) as predictor:
        collection = Collection.read(*data, classes=predictor.classes, split=predictor.split)
        others = load_not_moths(not_moths, predictor.input_size) if not_moths else None
        table = read_taxonomy(taxonomy) if taxonomy else None
        extra_scores = {}
        if unlisted := score_unlisted(predictor, collection, table):
            extra_scores["unlisted"] = unlisted
        if others:
            extra_scores["not_moths"] = score_not_moths(predictor, others)
        has_listed = not set(predictor.classes).isdisjoint(photo.label for photo in collection.photos.values())
        needs_listed = frames or against or pictures or answers_file
        if unlisted and not has_listed and not needs_listed:
            _print(extra_scores, unlisted_lines, as_json)
            return
        photos = predictor.test_photos(collection, fold)
        if frames:
            # A classifier's checkpoint brings no detector.
            uses_sheet_detector = model.is_file() and detector != "learned"
            with nullcontext(SheetDetector()) if uses_sheet_detector else open_detector(model, detector) as finder:
                extra_scores[END_TO_END] = score_end_to_end(predictor, photos, frames, turns, others, finder)
        parity = None
        if against:
            answers, parity = compare(
                predictor, load_exported_checkpoint(against, Bundle.open(model)), photos, test_sets, turns
            )
        else:
            answers = {name: answer_test_set(predictor.answer, photos, name, turns) for name in test_sets}
        if pictures:
            from pstn.train.evaluation.pictures import draw_accuracy_by_angle, draw_poses

            pictures.mkdir(parents=True, exist_ok=True)
            draw_poses(predictor, photos, pictures / "poses.png")
            draw_accuracy_by_angle(answers, pictures / "accuracy-by-angle.png")
    summary = summarize(predictor, photos, answers, parity) | extra_scores
    _print(summary, as_lines, as_json)
    if answers_file:
        with replacing_file(answers_file) as draft:
            draft.write_bytes(as_csv(predictor.classes, answers).encode("utf-8-sig"))
    if parity and parity.fault:
        raise PstnError(f"Parity failed: {parity.fault}. Export {against} again, or use --precision fp32.")
    if photos.unreadable:
        raise PstnError(f"{photos.unreadable} photos could not be read, and are not in the score. Replace them.")
