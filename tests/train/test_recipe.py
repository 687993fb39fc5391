import pytest

from pstn.runtime import PstnError
from pstn.train.choices import METHODS
from pstn.train.recipe import Recipe, built_in_recipes, load_recipe
from tests.helpers import ROOT


def test_the_paper_recipe_is_the_papers():
    recipe = load_recipe("paper")
    assert recipe == Recipe()
    assert (recipe.method, recipe.samples, recipe.input_size, recipe.epochs) == ("token-gauss", 8, 224, 100)
    assert (recipe.learning_rate, recipe.weight_decay, recipe.label_smoothing, recipe.kl_weight) == (
        5e-5,
        0.05,
        0.1,
        0,
    )


def test_flags_override_a_file_that_windows_saved(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes("\ufeffepochs = 3\r\nsamples = 2\r\nlearning_rate = 1\r\n".encode())
    assert load_recipe(str(path), epochs=0, samples=None) == Recipe(epochs=0, samples=2, learning_rate=1.0)


def test_another_backbone_drops_the_settings_of_the_first():
    recipe = load_recipe(str(ROOT / "examples" / "dinov2-token-gauss.toml"), backbone="resnet18")
    assert (recipe.weights, recipe.head_layers, recipe.samples) == ("pretrained", (), 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"epoch = 3", "unknown field `epoch`"),
        (b"samples = 100000", r"<= 64.*samples"),
        (b"learning_rate = nan", "learning_rate"),
        (b"learning_rate = 0,001", "line 1"),
        (b'method = "best"', "choose from vanilla"),
        (b"# to do\n", "sets nothing"),
        (b'base = "mine"', "must be one of"),
        ("epochs = 3".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_bytes(text)
    with pytest.raises(PstnError, match=message):
        load_recipe(str(tmp_path / "mine.toml"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", built_in_recipes())
def test_every_built_in_recipe_takes_every_method(name, method):
    assert load_recipe(name, method=method).method == method
