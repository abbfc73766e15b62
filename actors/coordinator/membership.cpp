#include "actors/coordinator/membership.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/philox.hpp"

namespace weft::actors {
namespace {

/// A pseudo-random number for a site. A round samples the sites with the smallest.
std::uint64_t sampling_rank(const std::string& site, std::uint64_t key) {
  for (const char c : site) key = kernels::random_bits(key, 0, static_cast<unsigned char>(c));
  return key;
}

}  // namespace

Membership::Membership(const Peers& sites, bool open) : open_(open) {
  for (const auto& [name, peer] : sites) members_[name] = {peer, true};
}

void Membership::refresh(const Peers& living) {
  for (auto& [name, member] : members_) member.living = false;
  for (const auto& [name, peer] : living) {
    const auto found = members_.find(name);
    if (!open_ && (found == members_.end() || found->second.peer == itself)) continue;
    KnownSite& member = members_[name];
    member.peer = peer;
    member.living = true;
  }
}

std::int64_t Membership::living() const {
  return std::ranges::count_if(members_, [](const auto& entry) { return entry.second.living; });
}

Dropouts Membership::absent() const {
  Dropouts dropped;
  for (const auto& [name, member] : members_) {
    if (member.peer == itself) dropped.push_back({name, "it has not connected since the resume"});
  }
  return dropped;
}

Cohort Membership::cohort(std::int64_t count, std::uint64_t key) const {
  Cohort cohort;
  const auto add_to_cohort = [&](const std::string& name) {
    const KnownSite& member = members_.at(name);
    const auto basis_in = [&](const Bases& pin) { return pin.contains(name) ? pin.at(name) : 0; };
    detail::StateVersion state_version{.basis = member.basis};
    if (!pins_.empty()) {
      state_version.keep_from = basis_in(pins_.begin()->second);
      state_version.keep_until = basis_in(pins_.rbegin()->second);
    }
    cohort.sites[name] = {member.peer, state_version};
  };
  std::vector<std::pair<std::uint64_t, std::string>> ranked;
  for (const auto& [name, member] : members_) {
    if (member.living) ranked.emplace_back(sampling_rank(name, key), name);
    if (!member.living && member.peer != itself) add_to_cohort(name);
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), static_cast<std::size_t>(count)));
  for (const auto& [rank, name] : ranked) add_to_cohort(name);
  return cohort;
}

void Membership::counted(const std::string& site, std::int64_t round) {
  members_.at(site).basis = round;
}

Membership::Bases Membership::bases() const {
  Bases bases;
  for (const auto& [name, member] : members_) bases.emplace_hint(bases.end(), name, member.basis);
  return bases;
}

void Membership::restore(std::int64_t round, const Bases& bases) {
  for (const auto& [name, basis] : bases) members_[name].basis = basis;
  pin(round);
}

void Membership::pin(std::int64_t round) {
  pins_[round] = bases();
}

void Membership::confirm(std::int64_t round) {
  pins_.erase(pins_.begin(), pins_.lower_bound(round));
}

}  // namespace weft::actors
