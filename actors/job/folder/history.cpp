#include "actors/job/folder/history.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int summary_version = 1;

template <class Read>
void reading(const std::string& where, const Read& read) {
  try {
    in_context(where, read);
  } catch (const Json::exception& error) {
    const std::string_view text = error.what();  // After "[json.exception.KIND.N] ".
    throw Error(
        fmt::format("{} is damaged: {}", where, printable(text.substr(text.find(' ') + 1, 200))));
  }
}

std::ifstream open_file(const fs::path& file) {
  std::ifstream in(file, std::ios::binary);
  if (!in) fail_with_errno("cannot read " + file.string());
  if (!fs::is_regular_file(file)) throw Error(file.string() + " is not a file");
  return in;
}

const Json& list_in(const Json& object, const char* key) {
  static const Json none = Json::array();
  return object.contains(key) ? object[key] : none;
}

void read_round(const Json& line, History& history) {
  constexpr std::int64_t last_round = 1'000'000'000;
  if (!line.is_object() || !line.contains("round") || !line["round"].is_number_integer() ||
      line["round"] <= history.rounds || line["round"] > last_round) {
    throw Error(fmt::format("expected an object with a \"round\" after {}", history.rounds));
  }
  const std::int64_t round = history.rounds = line["round"];
  const std::size_t evaluated = list_in(line, "holdout_sites").size();
  if (evaluated > 0) {
    history.metrics["holdout_sites"].emplace_back(round, static_cast<double>(evaluated));
  }
  // Weft 0.1 wrote the mean of several sites' AUCs as holdout_auc, which is the name for the AUC of
  // all their rows together.
  const bool auc_is_mean = evaluated > 1 && !line.contains("holdout_mean_site_auc");
  for (const auto& [key, value] : line.items()) {
    const std::string name = key == "holdout_auc" && auc_is_mean ? "holdout_mean_site_auc" : key;
    if (value.is_number()) history.metrics[name].emplace_back(round, value.get<double>());
    if (value.is_null()) history.metrics[name].emplace_back(round, NAN);
  }
  history.class_dice.clear();
  for (const char* key : {"test_class_dice", "holdout_class_dice"}) {
    for (const Json& score : list_in(line, key)) {
      history.class_dice[key].push_back(score.is_null() ? NAN : score.get<double>());
    }
  }
  for (const Json& work : list_in(line, "work")) {
    History::Site& site = history.sites[work.at("site")];
    site.seconds.emplace_back(round, work.at("seconds").get<double>());
    site.sent.emplace_back(round, work.at("sent_bytes").get<double>());
    site.received.emplace_back(round, work.at("received_bytes").get<double>());
  }
  for (const Json& left : list_in(line, "dropped")) {
    history.sites[left.at("site")].dropouts.push_back({round, left.at("cause"), left.at("reason")});
  }
}

Summary read_summary(const Json& json) {
  if (json.at("weft_run").get<int>() > summary_version) {
    throw Error(
        fmt::format("it has version {}, and needs a newer Weft", json["weft_run"].get<int>()));
  }
  Summary summary;
  json.at("state").get_to(summary.state);
  json.at("settings").get_to(summary.settings);
  json.at("gradients").get_to(summary.gradients);
  json.at("classes").get_to(summary.classes);
  json.at("confusion").get_to(summary.confusion);
  json.at("confusion_of").get_to(summary.confusion_of);
  summary.title = json.value("title", "");
  for (const auto& row : summary.confusion) {
    if (row.size() != summary.confusion.size()) throw Error("its confusion matrix is not square");
  }
  return summary;
}

}  // namespace

std::optional<std::string> Summary::setting(std::string_view key) const {
  for (const auto& [name, value] : settings) {
    if (name == key) return value;
  }
  return {};
}

bool Summary::has_secure_aggregation() const {
  return setting("federation.secure_aggregation").value_or("false") != "false";
}

std::string to_json(const Summary& summary) {
  Json settings = Json::array();
  for (const auto& [key, value] : summary.settings) settings.push_back(Json::array({key, value}));
  Json json{{"weft_run", summary_version},
            {"state", summary.state},
            {"settings", settings},
            {"gradients", summary.gradients},
            {"classes", summary.classes},
            {"confusion", summary.confusion},
            {"confusion_of", summary.confusion_of}};
  if (!summary.title.empty()) json["title"] = summary.title;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

History History::load_summary(const fs::path& folder) {
  // Only the folder's own name: a report may be shared, and must not reveal the full path.
  History history{.name = fs::canonical(folder).filename()};
  if (const fs::path file = folder / summary_name; fs::exists(file)) {
    std::ifstream in = open_file(file);
    const Json json = Json::parse(std::string(std::istreambuf_iterator(in), {}), nullptr, false);
    if (json.is_discarded()) {
      throw Error(fmt::format(
          "{} is cut short or damaged; move it away for a report without the run's settings",
          file.string()));
    }
    reading(file.string(), [&] { history.summary = read_summary(json); });
  }
  return history;
}

bool History::has_site_work() const {
  return std::ranges::any_of(sites, [](const auto& site) { return !site.second.seconds.empty(); });
}

History History::load(const fs::path& folder) {
  const fs::path metrics = folder / metrics_name;
  std::ifstream lines = open_file(metrics);
  History history = load_summary(folder);
  std::size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    if (lines.eof() && history.rounds > 0 && !Json::accept(line)) break;
    reading(fmt::format("{}:{}", metrics.string(), number),
            [&] { read_round(Json::parse(line), history); });
  }
  if (history.rounds == 0) throw Error(metrics.string() + " has no round");

  return history;
}

}  // namespace weft::job
