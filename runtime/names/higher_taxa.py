"""The orders and other large groups that come to a light. A moth checklist has none, and their form does not tell."""

from __future__ import annotations

MOTH_ORDER = "Lepidoptera"


def _inverted(names_by_key: dict[str, str], separator: str | None = None) -> dict[str, str]:
    """Map each name to the key under which it is listed."""
    key_by_name = {}
    for key, names in names_by_key.items():
        for name in names.split(separator):
            key_by_name[name] = key
    return key_by_name


_ORDERS = """
    Araneae Archaeognatha Blattodea Coleoptera Dermaptera Diptera Embioptera Ephemeroptera Hemiptera Hymenoptera Isopoda
    Lepidoptera Mantodea Mecoptera Megaloptera Neuroptera Odonata Opiliones Orthoptera Phasmatodea Phasmida Plecoptera
    Pseudoscorpiones Psocodea Psocoptera Raphidioptera Siphonaptera Strepsiptera Thysanoptera Trichoptera Zygentoma
"""
ORDERS = frozenset(_ORDERS.split())

ORDER_BY_COMMON_NAME = _inverted(
    {
        "Araneae": "spider, spiders",
        "Coleoptera": "beetle, beetles",
        "Dermaptera": "earwig, earwigs",
        "Diptera": "fly, flies, crane fly, crane flies, cranefly, craneflies, midge, midges, mosquito, mosquitoes",
        "Ephemeroptera": "mayfly, mayflies",
        "Hemiptera": "true bug, true bugs",
        "Hymenoptera": "wasp, wasps",
        "Neuroptera": "lacewing, lacewings",
        "Opiliones": "harvestman, harvestmen",
        "Plecoptera": "stonefly, stoneflies",
        "Trichoptera": "caddis, caddisfly, caddisflies, caddis fly, caddis flies",
    },
    separator=", ",
)

ORDER_BY_GROUP = _inverted(
    {
        "Coleoptera": """Cantharidae Carabidae Cerambycidae Chrysomelidae Coccinellidae Curculionidae Dytiscidae
            Elateridae Geotrupidae Hydrophilidae Lucanidae Scarabaeidae Silphidae Staphylinidae Tenebrionidae""",
        "Dermaptera": "Forficulidae",
        "Diptera": """Brachycera Nematocera Anisopodidae Bibionidae Calliphoridae Ceratopogonidae Chaoboridae
            Chironomidae Culicidae Limoniidae Muscidae Psychodidae Sciaridae Syrphidae Tipulidae Trichoceridae""",
        "Ephemeroptera": "Baetidae Caenidae Ephemeridae Heptageniidae",
        "Hemiptera": """Auchenorrhyncha Heteroptera Homoptera Sternorrhyncha Acanthosomatidae Aphididae Aphrophoridae
            Cicadellidae Cicadidae Corixidae Miridae Notonectidae Pentatomidae""",
        "Hymenoptera": "Apocrita Symphyta Apidae Braconidae Formicidae Ichneumonidae Tenthredinidae Vespidae",
        "Mecoptera": "Panorpidae",
        "Neuroptera": "Chrysopidae Hemerobiidae Myrmeleontidae",
        "Orthoptera": "Acrididae Gryllidae Tettigoniidae",
        "Trichoptera": "Hydropsychidae Hydroptilidae Leptoceridae Limnephilidae Phryganeidae Polycentropodidae",
    }
)
"""The order of the suborders and families, other than moths, that are usual at a light."""

OTHER_RANK_BY_NAME = _inverted(
    {
        "kingdom": "Animalia",
        "phylum": "Arthropoda Mollusca",
        "subphylum": "Hexapoda Myriapoda",
        "class": "Arachnida Chilopoda Collembola Diplopoda Gastropoda Insecta Malacostraca",
        "subclass": "Acari Pterygota",
        "suborder": "Apocrita Auchenorrhyncha Brachycera Heteroptera Homoptera Nematocera Sternorrhyncha Symphyta",
        "informal group": "Heterocera Macrolepidoptera Microlepidoptera Rhopalocera",
    }
)
"""The large groups at ranks at which no name is stated."""
OTHER_RANK_BY_ENDING = {"oidea": "superfamily", "inae": "subfamily", "ini": "tribe"}
