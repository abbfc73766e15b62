#include "tests/autograd/oracle/failing_cluster.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>
#include <weft/ops.hpp>

namespace weft::test {
namespace {

constexpr std::uint64_t quota = 1 << 19;
constexpr std::uint64_t bytes_beside_a_tensor = 256;  // What a node charges beyond the elements.

std::string link_fault(const std::string& from, const std::string& to) {
  return fmt::format("{}'s link to {} was lost", from, to);
}

}  // namespace

void require(bool holds, std::string_view what, std::string_view detail) {
  if (!holds) throw std::logic_error(fmt::format("{}\n{}", what, detail));
}

void FailingCluster::add_nodes(Dice& dice) {
  using enum Simulator::Dialling;
  simulator_.add_driver("bystander");
  std::vector<std::string> names{"alice", "bob", "carol", "dave"};
  names.resize(dice.one_in(8) ? 1 : 2 + dice.below(3));
  for (const std::string& name : names) {
    SiteConfig config{.name = name, .direct = !dice.one_in(6)};
    config.limits.driver_bytes = quota;
    simulator_.add_node(config);
    if (dice.one_in(6)) {
      simulator_.set_dialling(name, dice.one_in(2) ? is_refused : outlasts_the_timeout);
    }
    places_.push_back(simulator_.reach("home", name));
    bystanders_[name] = full({}, 7, DType::float64, simulator_.reach("bystander", name));
  }
}

void FailingCluster::plan_a_fault(Dice& dice, Simulator::Span within) {
  if (bystanders_.empty()) return;
  const auto any_node = [&] { return places_[1 + dice.below(places_.size() - 1)].node(); };
  const std::string a = any_node();
  const std::string b = dice.one_in(8) ? "home" : any_node();
  const bool kills = a == b;
  const Simulator::Span delay = dice.duration(within);
  simulator_.after(delay + dice.duration(within), [=, this] {
    if (kills && dead_.insert(a).second) {
      simulator_.kill(a);
      lost_.insert(a);
      ++coverage_["death"];
    } else if (!kills && simulator_.cut(a, b)) {
      if (b == "home") lost_.insert(a);
      broken_links_.insert({link_fault(a, b), link_fault(b, a)});
      ++coverage_[b == "home" ? "broken link to the driver" : "broken link between nodes"];
    }
  });
}

void FailingCluster::expect_failure(const Step& op, bool must_surface) {
  failing_ops_.insert(fmt::format("(on {}, graph:{})", op.node, op.line));
  failing_ops_.insert(fmt::format("(on {}, graph:{},", op.node, op.line));  // Inside a module.
  must_fail_ |= must_surface;
}

bool FailingCluster::is_founded(std::string_view error, const Names& nodes) {
  const auto names = [&](const std::string& text) { return has(error, text); };
  if (std::ranges::any_of(failing_ops_, names)) return has_failed_ = true;
  if (is_quota_full_ && names("of its quota")) return true;
  return std::ranges::any_of(broken_links_, names) || std::ranges::any_of(lost_, [&](auto& node) {
           return !nodes.contains(node) && names(node + " was lost");
         });
}

std::string FailingCluster::sync_all() {
  std::string errors;
  for (const Place& node : places_) {
    if (node.is_home()) continue;
    const auto wait = [&] { driver_.sync(node); };
    if (attempt(wait)) continue;
    errors += last_error_ + "\n";
    if (attempt(wait)) continue;
    errors += last_error_ + "\n";
    require(lost_.contains(node.node()), "a node stays broken", errors);
  }
  return errors;
}

Tensor FailingCluster::fill_quota(const Place& node, std::size_t room) {
  const Holdings held = driver_.describe(node).holdings;
  is_quota_full_ = true;
  return zeros({std::int64_t(quota - held.bytes - held.tensors * bytes_beside_a_tensor - room)},
               DType::boolean, node);
}

void FailingCluster::release(Tensor filler) {
  filler = {};
  sync_all();
  is_quota_full_ = false;
}

void FailingCluster::check_the_end() {
  simulator_.settle();
  sync_all();
  simulator_.settle();
  require(!must_fail_ || has_failed_ || has_had_faults(), "a failure was lost");

  // A node that has lost this driver must have freed its things too, and no other driver's.
  for (auto& [name, own] : bystanders_) {
    if (dead_.contains(name)) continue;
    require(own.item() == 7, "another driver was harmed", name);
    const Place place = std::exchange(own, {}).place();
    auto& bystander = static_cast<actors::Driver&>(place.host()->network());
    bystander.sync(place);
    require(bystander.describe(place).holdings == Holdings{}, "tensors have leaked", name);
  }
  auto lock = driver_.dispatcher().lock();
  require(driver_.dispatcher().outstanding(lock) == 0, "answers or relays have leaked");
  require(simulator_.actor_count("home") == 1, "a backward actor is left");
  require(simulator_.now() < actors::Time(Simulator::timeouts.request), "a request timed out");

  const Simulator::Tally& tally = simulator_.tally();
  coverage_["message"] += tally.messages;
  coverage_["message lost"] += tally.lost;
  coverage_["direct transfer"] += tally.with_tensors_between_nodes;
}

}  // namespace weft::test
