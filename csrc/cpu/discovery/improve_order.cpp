// Iterated local search for the order of nodes whose best parent sets score most in all.
// Defined by reference.improve_order.
//
// offsets   Where each node's parent sets start. They are ranked best first, and end with none.
// parents   The nodes of each set, in CSR form.
// scores    Of each set. They are whole numbers, so that equivalent DAGs tie exactly.
// order     Improved in place. `chosen` gets each node's best set among the nodes before it.
// Method    A move puts one node at its best place. A kick scatters a few adjacent nodes, moves
//           the nodes that this disturbs until none gains, and is undone if the total fell.
#include <algorithm>
#include <deque>
#include <vector>

#include "cpu/common/random.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

constexpr int kLongestWalk = 8;

struct State {
  std::vector<int> order, place, chosen;
  int64_t total = 0;
};

class Search {
 public:
  Search(In<int64_t> offsets, In<int64_t> parent_offsets, In<int64_t> parents, In<int64_t> scores,
         Out<int64_t> order, RandomStream random)
      : nodes_(int(order.size)),
        offsets_(offsets),
        parent_offsets_(parent_offsets),
        parents_(parents),
        scores_(scores),
        random_(random),
        uses_(nodes_),
        totals_(nodes_),
        own_sets_(nodes_),
        is_waiting_(nodes_) {
    now.order.assign(order.begin(), order.end());
    now.place.assign(nodes_, -1);
    for (int at = 0; at < nodes_; ++at) now.place[now.order[at]] = at;
    require_indices(In<int>{now.place.data(), nodes_}, nodes_, "the order repeats a node");
    for (int node = 0; node < nodes_; ++node) {
      require(offsets[node] < offsets[node + 1] && members(offsets[node + 1] - 1).empty(),
              "a node's sets do not end with the empty one");
      for (int64_t set = offsets[node]; set < offsets[node + 1]; ++set) {
        for (int64_t parent : members(set)) {
          require(parent != node, "a node is its own parent");
          auto& uses = uses_[parent];
          if (uses.empty() || uses.back().child != node) uses.push_back({node, {}});
          uses.back().sets.push_back(int(set));
        }
      }
      now.chosen.push_back(first_fitting(int(offsets[node]), now.place[node], -1));
      now.total += scores[now.chosen[node]];
    }
  }

  void settle_all() {
    for (int node : now.order) wake(node);
    settle();
  }

  void kick() {
    before_ = now;
    int node = draw(nodes_);
    std::vector<int> around;
    for (int steps = 1 + draw(kLongestWalk); steps > 0; --steps) {
      around.assign(members(before_.chosen[node]).begin(), members(before_.chosen[node]).end());
      for (const Use& use : uses_[node]) {
        if (holds(before_.chosen[use.child], node)) around.push_back(use.child);
      }
      move(node, true);
      if (around.empty()) break;
      node = around[draw(int(around.size()))];
    }
    settle();
    if (now.total < before_.total) now = before_;
  }

  State now;

 private:
  struct Use {
    int child;
    std::vector<int> sets;
  };
  struct Switch {
    int child, with, without;  // its best sets when the moving node is before it, and after
  };

  In<int64_t> members(int64_t set) const {
    return {parents_.data + parent_offsets_[set], parent_offsets_[set + 1] - parent_offsets_[set]};
  }

  bool holds(int set, int node) const {
    return std::find(members(set).begin(), members(set).end(), node) != members(set).end();
  }

  int draw(int count) { return int(random_.bits(counter_++) % std::uint32_t(count)); }

  int first_fitting(int set, int place, int banned) const {
    const auto fits = [&](int64_t parent) { return now.place[parent] < place && parent != banned; };
    while (!std::all_of(members(set).begin(), members(set).end(), fits)) ++set;
    return set;
  }

  void wake(int node) {
    if (!is_waiting_[node]) waiting_.push_back(node);
    is_waiting_[node] = true;
  }

  void settle() {
    while (!waiting_.empty()) {
      const int node = waiting_.front();
      waiting_.pop_front();
      is_waiting_[node] = false;
      move(node, false);
    }
  }

  void find_switches(int node) {
    switches_.clear();
    for (const Use& use : uses_[node]) {
      const int current = now.chosen[use.child], place = now.place[use.child];
      if (now.place[node] < place) {
        if (!holds(current, node)) continue;
        switches_.push_back({use.child, current, first_fitting(current, place, node)});
        continue;
      }
      const auto fits = [&](int64_t parent) { return now.place[parent] < place || parent == node; };
      for (int set : use.sets) {
        if (set > current) break;
        if (std::all_of(members(set).begin(), members(set).end(), fits)) {
          switches_.push_back({use.child, set, current});
          break;
        }
      }
    }
  }

  void move(int node, bool at_random) {
    const int from = now.place[node];
    // The first place at which the node would follow `other`.
    const auto after = [&](int64_t other) { return now.place[other] + (now.place[other] < from); };
    find_switches(node);
    std::fill(totals_.begin(), totals_.end(), 0);
    for (const Switch& s : switches_)
      totals_[after(s.child)] += scores_[s.without] - scores_[s.with];
    for (int at = 1; at < nodes_; ++at) totals_[at] += totals_[at - 1];
    for (int set = int(offsets_[node]), end = nodes_; end > 0; ++set) {
      int start = 0;
      for (int64_t parent : members(set)) start = std::max(start, after(parent));
      for (; end > start; own_sets_[--end] = set) totals_[end - 1] += scores_[set];
    }

    int to = -1;
    if (at_random) {
      to = draw(nodes_);
    } else {
      const int64_t best = *std::max_element(totals_.begin(), totals_.end());
      int skipped = draw(int(std::count(totals_.begin(), totals_.end(), best)));
      while (skipped >= 0) skipped -= totals_[++to] == best;
    }
    now.total += totals_[to] - totals_[from];
    const bool disturbs = at_random || totals_[to] > totals_[from];
    for (const Switch& s : switches_)
      choose(s.child, to < after(s.child) ? s.with : s.without, disturbs);
    choose(node, own_sets_[to], disturbs);
    for (int at = from, step = to > from ? 1 : -1; at != to; at += step) {
      now.place[now.order[at] = now.order[at + step]] = at;
    }
    now.place[now.order[to] = node] = to;
  }

  void choose(int node, int set, bool disturbs) {
    if (disturbs && set != now.chosen[node]) {
      wake(node);
      for (int64_t parent : members(now.chosen[node])) wake(int(parent));
      for (int64_t parent : members(set)) wake(int(parent));
    }
    now.chosen[node] = set;
  }

  int nodes_;
  In<int64_t> offsets_, parent_offsets_, parents_, scores_;
  RandomStream random_;
  std::uint32_t counter_ = 0;
  std::vector<std::vector<Use>> uses_;  // the sets that hold each node
  std::vector<Switch> switches_;
  std::vector<int64_t> totals_;  // for each place of the moving node, up to a constant
  std::vector<int> own_sets_;
  std::vector<char> is_waiting_;
  std::deque<int> waiting_;
  State before_;
};

void improve_order(In<int64_t> offsets, In<int64_t> parent_offsets, In<int64_t> parents,
                   In<int64_t> scores, int64_t kicks, int64_t seed, int64_t stream,
                   Out<int64_t> order, Out<int64_t> chosen) {
  require(order.size > 0 && chosen.size == order.size && offsets.size == order.size + 1 &&
              parent_offsets.size == scores.size + 1 && scores.size < INT32_MAX,
          "the shapes disagree");
  require_offsets(offsets, scores.size, "the sets' offsets are invalid");
  require_offsets(parent_offsets, parents.size, "the parents' offsets are invalid");
  require_indices(parents, order.size, "a set names no node");
  require_indices(order, order.size, "the order names no node");
  const int64_t limit = INT64_MAX / 4 / order.size;
  for (int64_t score : scores) require(score > -limit && score < limit, "a score is too large");

  Search search(offsets, parent_offsets, parents, scores, order, {seed, stream});
  search.settle_all();
  for (int64_t kick = 0; kick < kicks; ++kick) search.kick();
  std::copy(search.now.order.begin(), search.now.order.end(), order.begin());
  std::copy(search.now.chosen.begin(), search.now.chosen.end(), chosen.begin());
}

}  // namespace

MASKEDNCM_EXPORT(kernel<improve_order>("improve_order"))

}  // namespace maskedncm::MASKEDNCM_ISA
