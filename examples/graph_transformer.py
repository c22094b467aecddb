"""A graph Transformer that labels nodes, trained as torch runs it and then under `accelerate()`.

Each node attends to its neighbours. Its own features are too noisy to give its community away.
"""

import argparse
import time
from contextlib import nullcontext

import torch
from torch import nn

from maskedncm_fast import ops

COMMUNITIES, FEATURES, WIDTH = 4, 16, 64


def simulate(nodes):
    """(features, labels, mask). As torch's layers expect, true blocks a pair."""
    labels = torch.randint(COMMUNITIES, (nodes,))
    chances = torch.where(labels[:, None] == labels, 24.0, 2.0) / nodes
    edges = (torch.rand(nodes, nodes) < chances).triu(1)
    features = torch.randn(nodes, FEATURES) + nn.functional.one_hot(labels, FEATURES)
    return features, labels, ~(edges | edges.T | torch.eye(nodes, dtype=torch.bool))


class GraphTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.1, batch_first=True)
        self.embed = nn.Linear(FEATURES, WIDTH)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2)
        self.classify = nn.Linear(WIDTH, COMMUNITIES)

    def forward(self, features, mask):
        return self.classify(self.encoder(self.embed(features)[None], mask)[0])


def train_and_test(features, labels, mask, epochs):
    """Trains on half the labels, and returns the accuracy on the others."""
    model, half = GraphTransformer(), len(labels) // 2
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(epochs):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(features, mask)[:half], labels[:half]).backward()
        optimiser.step()
    with torch.no_grad():
        guesses = model.eval()(features, mask).argmax(-1)
    return (guesses == labels)[half:].float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=30)
    options = parser.parse_args()
    torch.manual_seed(0)
    graph = simulate(options.nodes)
    for name, block in {"torch": nullcontext, "maskedncm_fast": ops.accelerate}.items():
        with block():
            train_and_test(*graph, epochs=1)  # torch loads much of itself on first use
            torch.manual_seed(1)
            start, processor_start = time.perf_counter(), time.process_time()
            accuracy = train_and_test(*graph, options.epochs)
        seconds, processor = time.perf_counter() - start, time.process_time() - processor_start
        print(
            f"{name}: {seconds:.2f} s ({processor:.2f} s of processor time), {accuracy:.1%} right"
        )


if __name__ == "__main__":
    main()
