"""One small class in every text format, and a small network."""

import json

import networkx as nx

import maskedncm_fast as mf

# Not symmetric under any swap, so a turned edge or a moved name shows.
CLASS = mf.Graph(list("abcd"), [("a", "c"), ("b", "c")], [("a", "d")])
ROWS = ["0,0,1,1", "0,0,1,0", "0,0,0,0", "1,0,0,0"]
LABELLED = [",a,b,c,d", *(f"{name},{row}" for name, row in zip("abcd", ROWS, strict=True))]

GRAPH_TEXTS = {
    "plain": "a -> c\nb -> c\na -- d\n",
    "plain, typed": '# mine\n1. a-->c<-b;\n2. "d" --- a  # unsure\n',
    "plain, one line": "a -> c, b -> c, a -- d",
    "plain, autocorrected": "a \u2192 c\nb \u2013> c\na \u2014 d\n",
    "cg": "<NODES>\na\nb\nc\nd\n\n<EDGES>\na -> c\nb -> c\na -- d\n",
    "tetrad": "Graph Nodes:\na;b;c;d\n\nGraph Edges:\n1. a --> c\n2. c <-- b [x]:1;\n3. a --- d\n",
    "old tetrad": "Run 3\nGraph Nodes: a,b,c,d\nGraph Edges:\na --> c\nb --> c\na --- d\nb ... d",
    "dagitty": 'pdag { bb="0,0,1,1" a [exposure,pos="-1,2"] {a b} -> c ; d -- a }',
    "dagitty in R": "g <- dagitty('pdag { a -> c <- b  a -- d }')",
    "dot": "/**/ strict digraph G { rankdir=LR; a:n -> c; c -> b [dir=back]; a -> d [dir=none] }",
    "dot scopes": "digraph { subgraph s { edge [dir=none]; a -> d } a, b -> c [label=<<b>x</b>>] }",
    "dot heads": "digraph { a -> c; b -> c [arrowtail=none]; a -> d [arrowhead=none] }",
    "dot labels": "digraph { 0 [label=a] 1 [label=b] 2 [label=c] 3 [label=d] 0->2 1->2 0--3 }",
    "gml": "\n".join(nx.generate_gml(CLASS.to_networkx())),
    "graphml": "\n".join(nx.generate_graphml(CLASS.to_networkx())),
    "mixed graphml": '<graphml><key id="k" for="node" attr.name="name"/><graph edgedefault='
    '"directed"><node id="0"><data key="k">a</data></node><node id="b"/><node id="c"/><node id='
    '"d"/><edge source="0" target="c"/><edge source="b" target="c"/><edge source="0" target="d" '
    'directed="false"/></graph></graphml>',
    "json": json.dumps(CLASS.to_dict()),
    "arcs": '"","from","to"\n"1","a","c"\n"2","b","c"\n"3","a","d"\n"4","d","a"\n',
    "arcs, turned": "My arcs;\n;\nTo ;FROM\nc;a\nc;b\n;\nd;a\na;d\n",
    "arcs, as R prints": '     from to \n[1,] "a"  "c"\n[2,] "b"  "c"\n[3,] "a" "d"\n[4,] "d" "a"',
    "kinds": "Source,Target,Type\na,c,Directed\nb,c,Directed\na,d,Undirected\n",
    "arrows in a column": "node1,edge,node2\na,-->,c\nc,<--,b\na,---,d\n",
    "networkx list": "\n".join(nx.generate_edgelist(CLASS.to_networkx())),
    "matrix": "\n".join(["a,b,c,d", *ROWS]),
    "matrix, labelled": "\n".join(LABELLED),
    "matrix, rows moved": "\n".join([LABELLED[0], *LABELLED[:0:-1]]),
    "matrix, columns reversed": "\n".join(row[::-1] for row in LABELLED),
    "matrix, with totals": "\n".join([LABELLED[0], ",-,-,-,-", *LABELLED[1:], "Total,1,0,2,1"]),
    "matrix, from R": "\n".join(LABELLED).replace(",", " "),
    "matrix, dressed": "\n".join(["Title,,,,", ",,,,", *LABELLED]).replace(",", ";"),
    "matrix, decimals": "\n".join(LABELLED).replace(",", ";").replace("1", "1,0"),
    "matrix, blanks": "\n".join(LABELLED).replace("0", ""),
    "matrix, truth": "\n".join(LABELLED).replace("0", "FALSE").replace("1", "TRUE"),
    "matrix, row numbers": "\n".join([",a,b,c,d", *(f"{i},{r}" for i, r in enumerate(ROWS))]),
}

BIF = """network "n" { property "a; b" ; } // a remark
variable a { type discrete [ 2 ] { <5, 5+ }; property position = (1, 2); }
variable "b" { type discrete[3] { "x y" "z" "w" }; }
variable c { type discrete [ 2 ] { no, yes }; }
probability ( a ) { table 0.25, 0.75; }
probability ( "b" "a" ) { table 0.1 0.2 0.3 0.3 0.6 0.5 ; }
probability ( c | b, a ) { (z, 5+) 0.333, 0.666; default 1, 0; }
"""
