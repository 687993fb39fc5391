"""Users' text in a terminal."""

from pstn.runtime.io.terminal import without_control_characters


def test_control_characters_are_replaced_and_other_letters_stay():
    assert without_control_characters("Bø 3\x1b[2J\r\n") == "Bø 3?[2J??"
