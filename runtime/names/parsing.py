"""Reads one name by its form, whether it comes from a folder, a table, a list or a keyboard.

Form alone cannot tell `Buff ermine` from a species, or `Sallow` from a genus. Ask a `Checklist` first.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from pstn.runtime.names.higher_taxa import ORDER_BY_COMMON_NAME, ORDERS, OTHER_RANK_BY_ENDING, OTHER_RANK_BY_NAME
from pstn.runtime.names.ranks import SPECIES_LEVEL, Rank
from pstn.runtime.names.spelling import plain_text, tidy

_MAX_NAME_LENGTH = 300
_LETTER = r"[^\W\d_]"
_WORD = rf"{_LETTER}+"
_HYPHENATED_WORD = rf"{_WORD}(?:-{_WORD})?"

# Around a name.
_LEADING_NUMBER = re.compile(rf"\d[\d.]*[a-z]?[ .)-]+(?={_LETTER})")  # `73.342 ` in 73.342 Noctua pronuba
_DOUBT = re.compile(r"\?|\b(cf|aff|nr|prob|probabl[ey]|poss|possibl[ey]|maybe|perhaps)\b\.? ?", re.I)
_FIRST_WORD = re.compile(rf"(?P<word>{_LETTER}{{2,}})(?![\w'’-])[.,:]? ?(?P<rest>.*)")
_LATIN_ENDING = re.compile(r"(a|ae|i|is|us|um|[ae]ns|or|x|ense|[io]des|[mt]es)$", re.I)

# After a genus.
_SUBGENUS = re.compile(rf"^\({_WORD}\) (?={_LETTER})")  # `(Arctia) ` in Arctia (Arctia) caja
_NO_EPITHET = re.compile(rf"(sp|spp|spec|species|indet|unidentified|unknown|aggr?|group|complex)(?!{_LETTER})", re.I)
_AUTHOR_AND_YEAR = re.compile(r"[(\[]*[^\Wa-z\d][^\d(]*, ?\[?\d{4}[)\]]*")  # Linnaeus, 1758
_SECOND_GENUS = re.compile(rf"(or|/) ?[A-Z]{_WORD}( spp?\.?)?")  # or Xestia sp.
_INTERIM = re.compile(r"(?:sp\.? ?)?(?!sp+\d|spec\d)(?P<code>[a-z]{3,}-?\d+[a-z\d]*)(?!\w)", re.I)  # BioLep14
_LETTER_PREFIX = r"[a-z] (?=[a-z]{3})"  # `c ` in the folder xestia_c_nigrum
_EPITHET = re.compile(rf"(?P<epithet>(?:{_LETTER_PREFIX})?{_HYPHENATED_WORD})(?![\w'’])(?P<rest>.*)")
_HYBRID = re.compile(rf"\S{{3,}} (x |\u00d7 ?){_LETTER}", re.I)  # ocellata x populi

# After an epithet.
_SUBSPECIES = re.compile(rf" (?:(?:ssp|subsp)\.? ?(?P<marked>{_WORD})|(?!forma\b)(?P<unmarked>[a-z]{{3,}})\b)")
_AUTHOR_OR_NOTE = re.compile(r",? ?([(\[♂♀]|(fe)?male\b|(de|van|von|sensu|ssp|subsp) |.*[\d.])", re.I)
_MISAPPLIED = re.compile(r"\b(sensu )?auctt?\b", re.I)

# In an aggregate.
_GROUP_WORDS = "aggr?|aggregate|[ck]omplex|cplx|group|grp|(?:arten)?gruppe"
_AGGREGATE_MARK = re.compile(rf"\b({_GROUP_WORDS}|sensu lato|s\.? ?lato?|s\. ?l|s l$|sl$)\b", re.I)
_HYPHEN_BEFORE_GROUP_WORD = re.compile(rf"-(?=({_GROUP_WORDS})\b)", re.I)  # furva-complex
_MEMBER_SEPARATOR = re.compile(rf" ?/ ?| [-+] |(?<={_LETTER}) or (?={_LETTER})")
_EPITHET_AND_CONJUNCTION = re.compile(
    rf"^(?P<epithet>{_HYPHENATED_WORD})(?: ?[&+\\] ?| and | \(or )(?={_LETTER})", re.I
)
"""`psi & ` in psi & tridens. These join two species only straight after an epithet, since they also join authors."""
_ABBREVIATED_GENUS = re.compile(rf"^{_LETTER}{{1,2}}\. ?")  # `A. ` in A. tridens


@dataclass(frozen=True)
class ParsedName:
    """What the form of a name says about it."""

    name: str
    """Without author, subgenus, subspecies, sex or form. Text that is no scientific name is only tidied."""
    rank: Rank | None = None
    """None for a common name, for other text, and for a rank that is never stated."""
    genus: str | None = None
    members: tuple[str, ...] = ()
    """The species that an aggregate names. `Mesapamea secalis agg.` names one, and holds others."""
    other_rank: str | None = None
    """A rank that is never stated, such as `subfamily` for Arctiinae and `class` for Insecta."""
    subspecies: str | None = None
    is_interim: bool = False
    """True for a species without a valid name: `Givira BioLep14`, or a name `sensu auctt.`."""
    is_doubtful: bool = False
    """True if the name was written with `?`, `cf.` or `probably`, as one of two genera, or as a hybrid."""
    is_single_word: bool = False
    """True for a genus without `sp.` or an author, which may as well be a common name."""

    @property
    def true_rank(self) -> str | None:
        """The rank, whether or not names are ever stated at it."""
        return self.rank or self.other_rank

    @property
    def epithet(self) -> str:
        """The second word of a species' name."""
        return self.name.split()[1]

    @property
    def key(self) -> str:
        """A text that is the same for all ways of writing one taxon."""
        if len(self.members) > 1:
            return "/".join(sorted(plain_text(member) for member in self.members))
        return plain_text(self.name)

    @property
    def is_latin_species(self) -> bool:
        """True for a species or aggregate whose epithet ends as most Latin ones do."""
        if self.rank not in SPECIES_LEVEL:
            return False
        return _ends_as_latin(self.members[0] if self.members else self.name)

    @property
    def looks_scientific(self) -> bool:
        """True if the name has a rank, and a word that ends as Latin ones do: `Aglia tau`, and not `Buff ermine`."""
        words = self.name.replace("/", " ").split()
        return self.rank is not None and any(_ends_as_latin(word) for word in words)


@lru_cache(maxsize=4096)
def parse_name(text: str) -> ParsedName:
    """Read a name in any case, with spaces or underscores."""
    written = tidy(text[:_MAX_NAME_LENGTH]).strip("\"'“”*; ")
    bare = " ".join(_DOUBT.sub("", written).split())
    if bare.isupper() and not _INTERIM.search(bare):
        bare = bare.lower()
    if number := _LEADING_NUMBER.match(bare):
        bare = bare[number.end() :]
    parsed = _parse_scientific_name(bare)
    if parsed is None:
        return ParsedName(species_name(text))
    if _DOUBT.search(written):
        return replace(parsed, is_doubtful=True)
    return parsed


def name_key(text: str) -> str:
    """Return a text that is the same for all ways of writing one taxon."""
    return parse_name(text).key


def split_aggregate(text: str) -> list[str]:
    """List an aggregate's members, which may be common names. The list is empty if the text is no aggregate."""
    names, mark_count = _AGGREGATE_MARK.subn("", tidy(text[:_MAX_NAME_LENGTH]))
    members = [plain_text(name) for name in _MEMBER_SEPARATOR.split(names)]
    if mark_count == 0 and len(members) == 1:
        return []
    return members


def species_name(label: str) -> str:
    """Turn a folder's `noctua_pronuba` into `Noctua pronuba`."""
    words = label.replace("_", " ").strip() or label
    return words[:1].upper() + words[1:]


def _ends_as_latin(word: str) -> bool:
    return _LATIN_ENDING.search(word) is not None


def _parse_scientific_name(text: str) -> ParsedName | None:
    if order := ORDER_BY_COMMON_NAME.get(text.lower()):
        return ParsedName(order, rank="order")
    match = _FIRST_WORD.fullmatch(text)
    if match is None:
        return None
    first_word = match["word"].capitalize()
    rest = match["rest"]
    higher_taxon = _parse_higher_taxon(first_word)
    if higher_taxon is None:
        return _parse_after_genus(first_word, _SUBGENUS.sub("", rest))
    if _NO_EPITHET.match(rest):
        return higher_taxon
    # A row without headings may begin with its order and family.
    finer = _parse_scientific_name(rest)
    if finer and (finer.is_latin_species or finer.rank == "family"):
        return finer
    return higher_taxon


def _parse_higher_taxon(word: str) -> ParsedName | None:
    """Recognize a taxon above the genus, by its name or by its ending."""
    if word in ORDERS:
        return ParsedName(word, rank="order")
    if word.endswith("idae"):
        return ParsedName(word, rank="family")
    if word in OTHER_RANK_BY_NAME:
        return ParsedName(word, other_rank=OTHER_RANK_BY_NAME[word])
    for ending, rank in OTHER_RANK_BY_ENDING.items():
        if word.endswith(ending):
            return ParsedName(word, other_rank=rank)
    return None


def _parse_after_genus(genus: str, rest: str) -> ParsedName | None:
    """Read what follows a genus: nothing, `sp.`, an author, an interim name, or one or more epithets."""
    whole_genus = ParsedName(genus, rank="genus", genus=genus)
    if not rest:
        return replace(whole_genus, is_single_word=True)
    if interim := _INTERIM.match(rest):
        return ParsedName(f"{genus} {interim['code']}", rank="species", genus=genus, is_interim=True)
    if _NO_EPITHET.match(rest) or _AUTHOR_AND_YEAR.fullmatch(rest):
        return whole_genus
    if _SECOND_GENUS.fullmatch(rest):
        return replace(whole_genus, is_doubtful=True)
    return _parse_species_or_aggregate(genus, rest)


def _parse_species_or_aggregate(genus: str, epithets: str) -> ParsedName | None:
    epithets = _HYPHEN_BEFORE_GROUP_WORD.sub(" ", epithets)
    if joined := _EPITHET_AND_CONJUNCTION.match(epithets):
        second = epithets[joined.end() :].removesuffix(")")
        epithets = f"{joined['epithet']}/{second}"
    first, *others = _MEMBER_SEPARATOR.split(epithets)
    species = _parse_species(genus, first)
    if species is None:
        return None
    may_be_another = any(_NO_EPITHET.match(other) and not _AGGREGATE_MARK.match(other) for other in others)  # psi/sp.
    if may_be_another or _HYBRID.match(epithets):
        return replace(species, is_doubtful=True)
    members = [species.name]
    for other in others:
        member = _parse_later_member(genus, other)
        if member and member.name not in members:
            members.append(member.name)
    if len(members) > 1:
        return _aggregate_of(genus, members)
    if _AGGREGATE_MARK.search(epithets):
        return ParsedName(f"{species.name} agg.", rank="aggregate", genus=genus, members=(species.name,))
    return species


def _parse_species(genus: str, text: str) -> ParsedName | None:
    """Read an epithet and whatever follows it. Return None for words that look like an English common name."""
    match = _EPITHET.fullmatch(text)
    if match is None:
        return None
    epithet = match["epithet"]
    rest = match["rest"]
    subspecies = _subspecies_in(rest)
    if not _ends_as_latin(epithet):
        if not epithet.islower():
            return None
        if rest and not subspecies and not _is_author_or_note(rest):
            return None
    name = f"{genus} {epithet.lower().replace(' ', '-')}"
    if _MISAPPLIED.search(rest):
        return ParsedName(f"{name} sensu auctt.", rank="species", genus=genus, is_interim=True)
    return ParsedName(name, rank="species", genus=genus, subspecies=subspecies)


def _subspecies_in(after_epithet: str) -> str | None:
    """Return the word after `ssp.`, or else a third word that looks Latin."""
    match = _SUBSPECIES.match(after_epithet)
    if match is None:
        return None
    if match["marked"]:
        return match["marked"].lower()
    return match["unmarked"] if _ends_as_latin(match["unmarked"]) else None


def _is_author_or_note(after_epithet: str) -> bool:
    begins_with_capital = after_epithet[1:2].isupper()  # A space comes first.
    return bool(begins_with_capital or _AUTHOR_OR_NOTE.match(after_epithet) or _AGGREGATE_MARK.search(after_epithet))


def _parse_later_member(genus: str, text: str) -> ParsedName | None:
    """Read a later member of an aggregate: `janthe`, `N. janthe`, `Noctua janthe`, or a species of another genus."""
    text = _ABBREVIATED_GENUS.sub("", text)
    first_word, _, rest = text.partition(" ")
    if first_word.capitalize() == genus:
        return _parse_species(genus, rest)
    if first_word.istitle() and first_word.isalpha() and rest:
        of_other_genus = _parse_species(first_word, rest)
        return of_other_genus if of_other_genus and of_other_genus.is_latin_species else None
    return _parse_species(genus, text)


def _aggregate_of(genus: str, members: list[str]) -> ParsedName:
    """Name an aggregate as in `Acronicta psi/tridens`. `genus` is its first member's."""
    later_members = [member.removeprefix(f"{genus} ") for member in members[1:]]
    name = "/".join([members[0], *later_members])
    is_one_genus = all(member.startswith(f"{genus} ") for member in members)
    return ParsedName(name, rank="aggregate", genus=genus if is_one_genus else None, members=tuple(members))
