"""Users' text in a terminal."""

from pstn.runtime.io.terminal import printable


def test_control_characters_are_replaced_and_other_letters_stay():
    assert printable("Bø 3\x1b[2J\r\n") == "Bø 3?[2J??"
