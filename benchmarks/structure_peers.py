"""Other libraries' structure learners, each as a function from a table of codes to its arcs.

An undirected edge is a pair of opposite arcs. Each function imports its library, and returns the
call to time.
"""

from functools import partial


def _labels(frame):
    return frame.astype(str).add("s").astype("category")


def pyagrum(algorithm, frame, threads=1):
    import pyagrum

    pyagrum.setNumberOfThreads(threads)
    # Reading is left out of pyAgrum's time.
    learner = pyagrum.BNLearner(_labels(frame))
    learner.setNumberOfThreads(threads)
    if algorithm == "miic":
        learner.useMIIC()
    else:
        learner.useGreedyHillClimbing()
        learner.useScoreBIC() if algorithm == "bic" else learner.useScoreBDeu()

    def learn():
        arcs = learner.learnDAG().arcs()
        return [(learner.nameFromId(a), learner.nameFromId(b)) for a, b in arcs]

    return learn


def pgmpy(algorithm, frame):
    from pgmpy.causal_discovery import GES, PC, HillClimbSearch

    search = {
        "hill climbing": partial(HillClimbSearch, "bic-d", show_progress=False),
        "ges": partial(GES, "bic-d"),
        "pc": partial(PC, "stable", "chi_square", n_jobs=1, show_progress=False),
    }[algorithm]
    labels = _labels(frame)
    return lambda: list(search().fit(labels).causal_graph_.edges())


def causal_learn(algorithm, frame):
    from causallearn.search.ConstraintBased.PC import pc
    from causallearn.search.PermutationBased.BOSS import boss
    from causallearn.search.ScoreBased.GES import ges

    codes, names = frame.to_numpy().astype(int), list(frame.columns)

    def learn():
        if algorithm == "pc":
            ends = pc(codes, 0.05, "chisq", show_progress=False).G.graph
        elif algorithm == "ges":
            ends = ges(codes, "local_score_BDeu")["G"].graph
        else:
            ends = boss(codes, "local_score_BDeu", verbose=False).graph
        # ends[a, b] is the mark at a: -1 for a tail, and 1 for a head.
        is_arc = (ends == -1) | ((ends == 1) & (ends.T == 1))
        return [(names[a], names[b]) for a, b in zip(*is_arc.nonzero(), strict=True)]

    return learn


PEERS = {
    "pyAgrum, hill climbing, BIC": partial(pyagrum, "bic"),
    "pyAgrum, MIIC": partial(pyagrum, "miic"),
    "causal-learn, PC": partial(causal_learn, "pc"),
    "pyAgrum, hill climbing, BDeu": partial(pyagrum, "bdeu"),
    "pgmpy, hill climbing, BIC": partial(pgmpy, "hill climbing"),
    "pgmpy, GES, BIC": partial(pgmpy, "ges"),
    "pgmpy, PC": partial(pgmpy, "pc"),
    "causal-learn, GES, BDeu": partial(causal_learn, "ges"),
    "causal-learn, BOSS, BDeu": partial(causal_learn, "boss"),
}
