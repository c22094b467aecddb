// Iterated local search for the order of nodes whose best parent sets score most in all.
// Defined by reference.improve_order.
//
// offsets   Where each node's parent sets start. They are ranked best first, and end with none.
// parents   The nodes of each set, in CSR form.
// scores    Of each set. They are whole numbers, so that equivalent DAGs tie exactly.
// kicks     The node at which each kick starts.
// order     Improved in place. `chosen` gets each node's best set among the nodes before it.
// Method    A move puts one node at its best place. A kick scatters a few adjacent nodes, or
//           forces better sets on them. It then moves the nodes that this disturbs until none
//           gains, and is undone if the total fell.
//           A set is a bit mask over its child's candidates, so one test says whether it fits.
#include <algorithm>
#include <optional>
#include <vector>

#include "cpu/common/random.h"

namespace maskedncm::MASKEDNCM_ISA {
namespace {

using Word = std::uint64_t;
constexpr int kLongestWalk = 8, kKicksPerScatter = 4, kBits = 64;

struct State {
  std::vector<int> order, place, chosen;
  std::vector<Word> earlier;  // for each node, a mask of the candidates that precede it
  int64_t total = 0;
};

class Search {
 public:
  Search(In<int64_t> offsets, In<int64_t> parent_offsets, In<int64_t> parents, In<int64_t> scores,
         Out<int64_t> order, RandomStream random)
      : count_(int(order.size)),
        parent_offsets_(parent_offsets),
        parents_(parents),
        scores_(scores),
        random_(random),
        nodes_(count_),
        is_waiting_(count_),
        is_pulled_(count_) {
    now.order.assign(order.begin(), order.end());
    now.place.assign(count_, -1);
    for (int at = 0; at < count_; ++at) now.place[now.order[at]] = at;
    require_indices(In<int>{now.place.data(), count_}, count_, "the order repeats a node");
    std::vector<int> bits(count_, -1);
    for (int node = 0; node < count_; ++node) {
      require(offsets[node] < offsets[node + 1] && members(offsets[node + 1] - 1).empty(),
              "a node's sets do not end with the empty one");
      add_node(node, int(offsets[node]), int(offsets[node + 1]), bits);
      mark_earlier(node, now.place[node], earlier(node));
      now.chosen.push_back(first_fitting(node, nodes_[node].first_set, earlier(node)));
      now.total += scores[now.chosen[node]];
    }
  }

  void settle_all() {
    for (int node : now.order) wake(node);
    settle();
  }

  void kick(int node) {
    before_ = now;
    const bool scatters = draw(kKicksPerScatter) == 0;
    for (int steps = 1 + draw(kLongestWalk); steps > 0; --steps) {
      around_.assign(members(before_.chosen[node]).begin(), members(before_.chosen[node]).end());
      for (const Use& use : nodes_[node].uses) {
        if (holds(before_.chosen[use.child], use)) around_.push_back(use.child);
      }
      scatters ? move(node, draw(count_)) : force_better_set(node);
      if (around_.empty()) break;
      node = around_[draw(int(around_.size()))];
    }
    settle();
    if (now.total < before_.total) std::swap(now, before_);
  }

  State now;

 private:
  struct Use {
    int child, word, first_set;
    Word bit;
  };
  struct Node {
    int first_set, words, first_word;
    std::vector<int> candidates;
    std::vector<Word> masks;  // [sets, words]
    std::vector<Use> uses;    // as a candidate of other nodes
  };
  struct Switch {
    int child, with, without;  // its best sets when the moving node is before it, and after
    int start;                 // the first place that is after it
  };
  struct Stretch {
    int start, end, set;  // places at which the moving node has this set
    int64_t total;        // up to a constant
  };

  // `bits` is scratch space, and -1 throughout.
  void add_node(int node, int first_set, int end_set, std::vector<int>& bits) {
    Node& own = nodes_[node];
    for (int set = first_set; set < end_set; ++set) {
      for (int64_t parent : members(set)) {
        require(parent != node, "a node is its own parent");
        if (bits[parent] >= 0) continue;
        const int bit = bits[parent] = int(own.candidates.size());
        own.candidates.push_back(int(parent));
        nodes_[parent].uses.push_back({node, bit / kBits, set, Word(1) << bit % kBits});
      }
    }
    own.first_set = first_set;
    own.words = int(own.candidates.size()) / kBits + 1;
    own.first_word = int(now.earlier.size());
    own.masks.resize(int64_t(end_set - first_set) * own.words);
    for (int set = first_set; set < end_set; ++set) {
      Word* mask = &own.masks[int64_t(set - first_set) * own.words];
      for (int64_t p : members(set)) mask[bits[p] / kBits] |= Word(1) << bits[p] % kBits;
    }
    for (int parent : own.candidates) bits[parent] = -1;
    now.earlier.resize(now.earlier.size() + own.words);
    available_.resize(std::max<std::size_t>(available_.size(), own.words));
  }

  In<int64_t> members(int64_t set) const {
    return {parents_.data + parent_offsets_[set], parent_offsets_[set + 1] - parent_offsets_[set]};
  }

  Word* earlier(int node) { return &now.earlier[nodes_[node].first_word]; }

  bool holds(int set, const Use& use) const {
    const Node& own = nodes_[use.child];
    return own.masks[int64_t(set - own.first_set) * own.words + use.word] & use.bit;
  }

  int draw(int count) { return int(random_.bits(counter_++) % std::uint32_t(count)); }

  void mark_earlier(int node, int place, Word* mask) const {
    const Node& own = nodes_[node];
    for (int word = 0, count = int(own.candidates.size()); word < own.words; ++word) {
      Word marks = 0;
      for (int bit = std::min(count, (word + 1) * kBits); bit-- > word * kBits;) {
        marks = 2 * marks + (now.place[own.candidates[bit]] < place);
      }
      mask[word] = marks;
    }
  }

  int first_fitting(int node, int set, const Word* available) const {
    const Node& own = nodes_[node];
    const Word* mask = &own.masks[int64_t(set - own.first_set) * own.words];
    for (const Word absent = ~available[0];; ++set, mask += own.words) {
      if (mask[0] & absent) continue;
      int word = 1;
      while (word < own.words && !(mask[word] & ~available[word])) ++word;
      if (word == own.words) return set;
    }
  }

  void wake(int node) {
    if (!is_waiting_[node]) waiting_.push_back(node);
    is_waiting_[node] = true;
  }

  void settle() {
    for (std::size_t next = 0; next < waiting_.size(); ++next) {
      is_waiting_[waiting_[next]] = false;
      move(waiting_[next], std::nullopt);
    }
    waiting_.clear();
  }

  // The first place at which the node that is now at `from` would follow `other`.
  int after(int64_t other, int from) const { return now.place[other] + (now.place[other] < from); }

  void find_switches(int node) {
    const int from = now.place[node];
    switches_.clear();
    for (const Use& use : nodes_[node].uses) {
      const int current = now.chosen[use.child];
      const bool is_before = from < now.place[use.child];
      if (!((is_before & holds(current, use)) | (!is_before & (use.first_set < current)))) continue;
      Word* available = earlier(use.child);
      available[use.word] ^= use.bit;
      const int other = first_fitting(use.child, is_before ? current : use.first_set, available);
      available[use.word] ^= use.bit;
      if (other == current) continue;
      switches_.push_back(
          {use.child, std::min(current, other), std::max(current, other), after(use.child, from)});
    }
  }

  // Cuts the places into stretches of one total, from the last to the first.
  void find_stretches(int node) {
    const int from = now.place[node];
    stretches_.clear();
    int set = nodes_[node].first_set;
    for (int end = count_; end > 0;) {
      mark_earlier(node, end - (end <= from), available_.data());
      set = first_fitting(node, set, available_.data());
      int first = 0;
      for (int64_t parent : members(set)) first = std::max(first, after(parent, from));
      for (; end > first; end = stretches_.back().start) {
        Stretch stretch{first, end, set, scores_[set]};
        for (const Switch& s : switches_) {
          stretch.total += scores_[s.start < end ? s.without : s.with];
          stretch.start = std::max(stretch.start, s.start < end ? s.start : 0);
        }
        stretches_.push_back(stretch);
      }
    }
  }

  const Stretch& stretch_at(int place) const {
    return *std::find_if(stretches_.begin(), stretches_.end(),
                         [&](const Stretch& s) { return s.start <= place; });
  }

  int draw_best_place() {
    int64_t best = INT64_MIN;
    for (const Stretch& s : stretches_) best = std::max(best, s.total);
    int places = 0;
    for (const Stretch& s : stretches_) places += s.total == best ? s.end - s.start : 0;
    int skipped = draw(places);
    for (auto s = stretches_.rbegin();; ++s) {
      if (s->total == best && (skipped -= s->end - s->start) < 0) return s->end + skipped;
    }
  }

  // The set's members go just before the node. Their ancestors go too, so they keep their parents.
  void force_better_set(int node) {
    const int first = nodes_[node].first_set, better = now.chosen[node] - first;
    if (better == 0) return;
    pulled_.clear();
    const auto pull = [&](int set) {
      for (int64_t parent : members(set)) {
        if (now.place[parent] <= now.place[node] || is_pulled_[parent]) continue;
        is_pulled_[parent] = true;
        pulled_.push_back(int(parent));
      }
    };
    pull(first + draw(better));
    for (std::size_t next = 0; next < pulled_.size(); ++next) pull(now.chosen[pulled_[next]]);
    std::sort(pulled_.begin(), pulled_.end(),
              [&](int a, int b) { return now.place[a] < now.place[b]; });
    for (int other : pulled_) {
      is_pulled_[other] = false;
      move(other, now.place[node]);
    }
  }

  // To the place `forced`, or else to one of its best.
  void move(int node, std::optional<int> forced) {
    find_switches(node);
    find_stretches(node);
    const int from = now.place[node], to = forced ? *forced : draw_best_place();
    const int64_t gain = stretch_at(to).total - stretch_at(from).total;
    now.total += gain;
    const bool disturbs = forced || gain > 0;
    for (const Switch& s : switches_) choose(s.child, to < s.start ? s.with : s.without, disturbs);
    choose(node, stretch_at(to).set, disturbs);

    int* order = now.order.data();
    if (to > from) std::copy(order + from + 1, order + to + 1, order + from);
    if (to < from) std::copy_backward(order + to, order + from, order + from + 1);
    order[to] = node;
    // One vector pass over all the places beats following the nodes that were shifted.
    for (int& place : now.place)
      place += (place >= to && place < from) - (place <= to && place > from);
    now.place[node] = to;
    mark_earlier(node, to, earlier(node));
    for (const Use& use : nodes_[node].uses) {
      Word& word = earlier(use.child)[use.word];
      word = (word & ~use.bit) | (to < now.place[use.child] ? use.bit : 0);
    }
  }

  void choose(int node, int set, bool disturbs) {
    if (disturbs && set != now.chosen[node]) {
      wake(node);
      for (int64_t parent : members(now.chosen[node])) wake(int(parent));
      for (int64_t parent : members(set)) wake(int(parent));
    }
    now.chosen[node] = set;
  }

  int count_;
  In<int64_t> parent_offsets_, parents_, scores_;
  RandomStream random_;
  std::uint32_t counter_ = 0;
  std::vector<Node> nodes_;
  std::vector<Switch> switches_;
  std::vector<Stretch> stretches_;
  std::vector<Word> available_;
  std::vector<int> around_, waiting_, pulled_;
  std::vector<char> is_waiting_, is_pulled_;
  State before_;
};

void improve_order(In<int64_t> offsets, In<int64_t> parent_offsets, In<int64_t> parents,
                   In<int64_t> scores, In<int64_t> kicks, int64_t seed, int64_t stream,
                   Out<int64_t> order, Out<int64_t> chosen) {
  require(order.size > 0 && chosen.size == order.size && offsets.size == order.size + 1 &&
              parent_offsets.size == scores.size + 1 && scores.size < INT32_MAX,
          "the shapes disagree");
  require_offsets(offsets, scores.size, "the sets' offsets are invalid");
  require_offsets(parent_offsets, parents.size, "the parents' offsets are invalid");
  require_indices(parents, order.size, "a set names no node");
  require_indices(order, order.size, "the order names no node");
  require_indices(kicks, order.size, "a kick names no node");
  const int64_t limit = INT64_MAX / 4 / order.size;
  for (int64_t score : scores) require(score > -limit && score < limit, "a score is too large");

  Search search(offsets, parent_offsets, parents, scores, order, {seed, stream});
  search.settle_all();
  for (int64_t node : kicks) search.kick(int(node));
  std::copy(search.now.order.begin(), search.now.order.end(), order.begin());
  std::copy(search.now.chosen.begin(), search.now.chosen.end(), chosen.begin());
}

}  // namespace

MASKEDNCM_EXPORT(kernel<improve_order>("improve_order"))

}  // namespace maskedncm::MASKEDNCM_ISA
