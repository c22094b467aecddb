"""Bounds on interventions over an equivalence class, and discovery with hidden confounders."""

from typing import TYPE_CHECKING

from ._core.lazy import export_lazily

__version__ = "0.1.0"

if TYPE_CHECKING:
    from . import models as models
    from . import ops as ops
    from . import reference as reference
    from ._core.container import load as load
    from ._core.container import save as save
    from ._core.errors import BackendError as BackendError
    from ._core.errors import CyclicGraphError as CyclicGraphError
    from ._core.errors import DataError as DataError
    from ._core.errors import GraphError as GraphError
    from ._core.errors import InputError as InputError
    from ._core.errors import MaskedNCMWarning as MaskedNCMWarning
    from ._core.errors import QueryError as QueryError
    from .api.bound import bound as bound
    from .api.bound_many import bound_many as bound_many
    from .api.discover import discover as discover
    from .api.effect import effect as effect
    from .api.learn_cpdag import learn_cpdag as learn_cpdag
    from .api.plots import plot as plot
    from .api.screen import screen as screen
    from .api.simulate import simulate as simulate
    from .bounds.config import AttentionConfig as AttentionConfig
    from .bounds.config import ExactConfig as ExactConfig
    from .bounds.feedforward_config import FeedForwardConfig as FeedForwardConfig
    from .bounds.feedforward_config import SampledDagsConfig as SampledDagsConfig
    from .bounds.resampling_result import Resamples as Resamples
    from .bounds.result import Bounds as Bounds
    from .bounds.screening import Screening as Screening
    from .data.frames import read_table as read_table
    from .data.table_file import TableFile as TableFile
    from .discovery.cpdag_config import CpdagConfig as CpdagConfig
    from .discovery.paper_config import PaperConfig as PaperConfig
    from .discovery.paper_result import PaperStructure as PaperStructure
    from .discovery.result import Epoch as Epoch
    from .discovery.result import Structure as Structure
    from .discovery.structural.config import StructuralConfig as StructuralConfig
    from .discovery.thresholds import adaptive_threshold as adaptive_threshold
    from .discovery.thresholds import best_threshold as best_threshold
    from .effects.adjustment import NoAdjustmentSetError as NoAdjustmentSetError
    from .effects.config import EffectConfig as EffectConfig
    from .effects.result import Effect as Effect
    from .graphs.convert import as_graph as as_graph
    from .graphs.formats import read_graph as read_graph
    from .graphs.formats import write_graph as write_graph
    from .graphs.graph import Graph as Graph
    from .graphs.knowledge import Knowledge as Knowledge
    from .graphs.knowledge import KnowledgeError as KnowledgeError
    from .graphs.knowledge import read_knowledge as read_knowledge
    from .graphs.repair import repair_graph as repair_graph
    from .inference.causal_model import CausalModel as CausalModel
    from .inference.query import Query as Query
    from .simulation.result import Simulation as Simulation

__all__, __getattr__, __dir__ = export_lazily(__name__)
