"""Turns a GBIF download into a folder of training photos. Nothing here imports torch.

importing.py   the whole of pstn-photos, in these steps:
archive.py     streams the download's tables
candidates.py  chooses the photos to try, for the species of taxa.py
collecting.py  gets them, with fetching.py (within addresses.py and pacing.py) and reducing.py
folder.py      writes them, with their credits
"""
