#include "actors/job/serve/site_directory.hpp"

#include <fmt/format.h>

#include "runtime/base/text.hpp"

namespace weft::job {
namespace {

constexpr std::chrono::minutes time_to_return{1};
/// A site that takes longer to list its datasets does not delay other sites' jobs.
constexpr std::chrono::seconds time_to_list{5};

std::set<std::string> datasets_at(const Node& site) {
  std::set<std::string> names;
  try {
    for (const Listing& listing : site.list()) {
      if (listing.kind == Listing::Kind::dataset) names.insert(listing.name);
    }
  } catch (const std::exception& error) {
    detail::log(LogLevel::info,
                fmt::format("{} has not listed its datasets: {}", site.name(), error.what()));
  }
  return names;
}

bool has_answered(const std::future<std::set<std::string>>& answer) {
  return answer.valid() && answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

SiteDirectory::SiteDirectory(SiteDatasets earlier) : returning_(std::move(earlier)) {}

void SiteDirectory::refresh(const std::vector<Node>& nodes) {
  std::map<std::string, const Node*> connected;
  for (const Node& node : nodes) connected[node.name()] = &node;
  for (auto next = joined_.begin(); next != joined_.end();) {
    const auto entry = next++;
    const auto same = connected.find(entry->first);
    if (same != connected.end() && same->second->state() == entry->second.node.state()) continue;
    if (entry->second.answer.valid()) abandoned_.push_back(std::move(entry->second.answer));
    joined_.erase(entry);
  }
  abandoned_.remove_if(has_answered);

  for (const Node& node : nodes) {
    if (joined_.contains(node.name())) continue;
    joined_.emplace(node.name(),
                    Joined{node, Clock::now(), std::async(std::launch::async, datasets_at, node)});
  }
  for (auto& [name, site] : joined_) {
    if (!has_answered(site.answer)) continue;
    site.datasets = site.answer.get();
    returning_.erase(name);
  }
  if (Clock::now() >= started_ + time_to_return) returning_.clear();
}

std::vector<std::string> SiteDirectory::names() const {
  std::vector<std::string> names;
  names.reserve(joined_.size());
  for (const auto& [name, site] : joined_) names.push_back(name);
  return names;
}

std::set<std::string> SiteDirectory::datasets() const {
  Datasets all;
  for (const auto& [name, site] : joined_) all.insert(site.datasets.begin(), site.datasets.end());
  return all;
}

std::vector<std::string> SiteDirectory::publishing(const std::string& dataset) const {
  std::vector<std::string> names;
  for (const auto& [name, site] : joined_) {
    if (site.datasets.contains(dataset)) names.push_back(name);
  }
  return names;
}

std::vector<std::string> SiteDirectory::expected(const std::string& dataset) const {
  std::set<std::string> names;
  for (const auto& [name, datasets] : returning_) {
    if (datasets.contains(dataset)) names.insert(name);
  }
  for (const auto& [name, site] : joined_) {
    if (site.answer.valid() && Clock::now() < site.since + time_to_list) names.insert(name);
  }
  return {names.begin(), names.end()};
}

SiteDatasets SiteDirectory::to_remember() const {
  SiteDatasets sites = returning_;
  for (const auto& [name, site] : joined_) {
    if (!site.datasets.empty()) sites[name] = site.datasets;
  }
  return sites;
}

}  // namespace weft::job
