import maskedncm_fast as mf
from bounding_cases import confounded


def many_states():
    case = mf.simulate("kite", rows=20_000, states=12, min_gap=0)
    config = mf.AttentionConfig(most_steps=60, held_out=0)
    return lambda: mf.bound(
        case.data, case.graph, case.truth.query, method="attention", config=config
    )


def sparse_counts():
    data, graph, _ = confounded(0, rows=1000, confounders=9)
    return lambda: mf.bound(data, graph, "P(y=1 | do(x=1))", method="attention")


WORKLOADS = {"bound_attention_many_states": many_states, "bound_attention_sparse": sparse_counts}
