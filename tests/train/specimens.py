"""Drawn specimens at known angles."""

import numpy as np

from examples.drawn_moths import SPECIES, draw_sheet, draw_specimen, place


def turned_on_a_still_background(count, *, centre=(48, 48), size=96):
    """Only the specimen turns. The marks in the corners stay, and would mislead a localizer that read them."""
    random = np.random.default_rng(5)
    angles, photos = random.uniform(-180, 180, count), []
    for index, angle in enumerate(angles):
        sheet = draw_sheet(96, 96, random)
        sheet[:9, :9] = sheet[-9:, -9:] = 150
        place(sheet, draw_specimen([*SPECIES.values()][index % 5], random), centre, size, angle)
        photos.append(sheet)
    return photos, angles
