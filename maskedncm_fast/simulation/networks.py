"""The graphs that have names. The DAGs are from "Neural Causal Models Under Markov Equivalence"."""

from ..graphs.graph import Graph

# Each node's parents in Kristensen and Rasmussen's Barley network, a decision model for growing
# malting barley without pesticides, as distributed by M. Scutari's bnlearn network repository.
_BARLEY = {
    "jordtype": "",
    "komm": "",
    "nedbarea": "komm",
    "nmin": "jordtype nedbarea",
    "aar_mod": "komm jordtype",
    "forfrugt": "",
    "potnmin": "jordtype forfrugt",
    "jordn": "nmin aar_mod potnmin",
    "pesticid": "",
    "exptgens": "jordtype forfrugt pesticid",
    "mod_nmin": "nmin aar_mod",
    "ngodnt": "forfrugt exptgens mod_nmin",
    "nopt": "exptgens pesticid",
    "ngodnn": "nopt jordn",
    "ngodn": "ngodnt ngodnn",
    "nprot": "jordn ngodn",
    "saatid": "",
    "rokap": "jordtype",
    "dgv1059": "saatid rokap",
    "sort": "",
    "srtprot": "sort",
    "nplac": "",
    "dg25": "saatid",
    "ngtilg": "ngodn nplac dg25",
    "ntilg": "ngtilg jordn",
    "saamng": "",
    "tkvs": "",
    "saakern": "saamng tkvs",
    "partigerm": "",
    "frspdag": "saatid",
    "jordinf": "frspdag",
    "markgrm": "partigerm jordinf",
    "antplnt": "saakern markgrm",
    "sorttkv": "sort",
    "aks_m2": "antplnt ntilg dgv1059 sorttkv",
    "keraks": "ntilg dgv1059 aks_m2",
    "dgv5980": "rokap",
    "aks_vgt": "ntilg dgv5980 aks_m2",
    "srtsize": "sort",
    "ksort": "keraks aks_vgt srtsize",
    "protein": "nprot dgv1059 srtprot ksort",
    "udb": "aks_m2 aks_vgt",
    "spndx": "ntilg dgv5980 ksort",
    "tkv": "aks_m2 keraks ntilg sorttkv",
    "slt22": "keraks aks_vgt srtsize",
    "s2225": "keraks aks_vgt srtsize",
    "s2528": "keraks aks_vgt srtsize",
    "bgbyg": "dgv1059 dgv5980",
}
_SMALL = {
    "chain": {"X": "", "Z": "X", "Y": "Z"},
    "clique": {"Z": "", "X": "Z", "Y": "Z X"},
    "square": {"W": "", "X": "W", "Z": "X", "Y": "Z W"},
    # Inferred from its name and four variables, as the paper's text does not list its edges.
    "kite": {"Z": "", "W": "Z", "X": "Z W", "Y": "W X"},
}
# The usual examples of hidden confounding, each with its confounded pairs.
_CONFOUNDED = {
    "bow": ({"X": "", "Y": "X"}, ["XY"]),
    "instrument": ({"Z": "", "X": "Z", "Y": "X"}, ["XY"]),
    "frontdoor": ({"X": "", "M": "X", "Y": "M"}, ["XY"]),
    "napkin": ({"W": "", "Z": "W", "X": "Z", "Y": "X"}, ["WX", "WY"]),
}
CONFOUNDED_GRAPHS: tuple[str, ...] = tuple(_CONFOUNDED)
EFFECT_QUERY = "P(Y=1 | do(X=1)) - P(Y=1 | do(X=0))"
SMALL_GRAPHS: tuple[str, ...] = tuple(_SMALL)
SMALL_QUERY = "P(Y=1 | do(X=0))"
BARLEY_QUERY = "P(protein=1 | do(sort=0, saatid=0))"


def barley() -> Graph:
    return _from_parents(_BARLEY)


def small_graph(name: str) -> Graph:
    return _from_parents(_SMALL[name])


def confounded_graph(name: str) -> Graph:
    parents, pairs = _CONFOUNDED[name]
    return Graph(parents, _from_parents(parents).directed, bidirected=map(tuple, pairs))


def _from_parents(parents: dict[str, str]) -> Graph:
    return Graph(parents, [(p, node) for node, own in parents.items() for p in own.split()])
