#include "actors/job/config/federation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "actors/job/common/errors.hpp"
#include "actors/job/config/site_file.hpp"

namespace weft::job {
namespace {

constexpr double max_seconds = 1e9;

/// A setting that selects a strategy or a compressor. It is either a name, or a table with the name
/// under `type` and the options beside it.
class Choice {
 public:
  explicit Choice(Setting setting) : setting_(std::move(setting)) {}

  Setting type() const { return setting_.is_table() ? setting_["type"] : setting_; }
  void allow(std::vector<std::string_view> keys) const {
    keys.emplace_back("type");
    if (setting_.is_table()) setting_.with_keys(keys);
  }
  double number(std::string_view key, double otherwise) const {
    const auto given = find(key);
    return given ? given->number() : otherwise;
  }
  std::optional<Setting> find(std::string_view key) const {
    return setting_.is_table() ? setting_.find(key) : std::nullopt;
  }
  Setting operator[](std::string_view key) const {
    if (setting_.is_table()) return setting_[key];
    setting_.fail(
        fmt::format("needs a table: {{ type = \"{}\", {} = ... }}", setting_.text(), key));
  }

  /// Constructs the selected object. Its constructor checks the arguments' ranges, and this adds
  /// the setting's location to any error.
  template <class Made, class... Arguments>
  std::shared_ptr<Made> make(Arguments... arguments) const {
    return in_context(setting_.label(), [&] { return std::make_shared<Made>(arguments...); });
  }

 private:
  Setting setting_;
};

template <class Adaptive>
std::shared_ptr<Strategy> read_adaptive(const Choice& keys) {
  const AdaptiveOptions usual;
  return keys.make<Adaptive>(
      AdaptiveOptions{keys.number("lr", usual.lr), keys.number("beta1", usual.beta1),
                      keys.number("beta2", usual.beta2), keys.number("tau", usual.tau)});
}

/// One alternative of a Choice: its name, the option keys that it allows, and its reader.
template <class Made>
struct Type {
  std::string_view name;
  std::vector<std::string_view> keys;
  std::shared_ptr<Made> (*read)(const Choice& keys);
};

template <class Made>
std::shared_ptr<Made> read_choice(const Setting& setting, const std::vector<Type<Made>>& types) {
  const Choice choice(setting);
  const Setting type_name = choice.type();
  const Type<Made>& type = type_name.choose(types);
  choice.allow(type.keys);
  return type.read(choice);
}

std::shared_ptr<Compressor> read_compression(const Setting& setting) {
  using Made = std::shared_ptr<Compressor>;
  return read_choice<Compressor>(
      setting,
      {{"none", {}, [](const Choice&) -> Made { return nullptr; }},
       {"float16", {}, [](const Choice& c) -> Made { return c.make<Float16Compressor>(); }},
       {"int8", {}, [](const Choice& c) -> Made { return c.make<Int8Compressor>(); }},
       {"top_k", {"fraction"}, [](const Choice& c) -> Made {
          return c.make<TopKCompressor>(c["fraction"].number());
        }}});
}

std::optional<SecureAggregation> read_secure_aggregation(const Setting& setting) {
  SecureAggregation secure;
  if (!setting.is_table()) return setting.boolean() ? std::optional(secure) : std::nullopt;
  const Setting keys = setting.with_keys({"threshold", "range"});
  if (const auto threshold = keys.find("threshold")) secure.threshold = threshold->integer(2);
  if (const auto range = keys.find("range")) secure.range = range->positive_number();
  in_context(keys.label(), [&] { secure.check(); });
  return secure;
}

void read_sites(const Setting& sites, JobConfig& job) {
  if (job.simulation) sites.fail("cannot go with [simulate]; keep one of them");
  if (!sites.is_list()) {
    job.sites = sites.integer(1, max_count);
    return;
  }
  read_addresses(sites, job);
  job.sites = std::ssize(job.addresses);
}

}  // namespace

std::chrono::milliseconds read_seconds(const Setting& setting, double least) {
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(setting.number(least, max_seconds)));
}

void read_addresses(const Setting& list, JobConfig& job) {
  for (const Setting& entry : list.list()) {
    if (std::ranges::count(job.addresses, entry.text()) > 0) entry.fail("is listed twice");
    job.addresses.push_back(entry.text());
  }
}

std::shared_ptr<Strategy> read_strategy(const Setting& setting) {
  using Made = std::shared_ptr<Strategy>;
  const std::vector<std::string_view> adaptive{"lr", "beta1", "beta2", "tau"};
  return read_choice<Strategy>(
      setting,
      {{"fedavg", {}, [](const Choice& c) -> Made { return c.make<FedAvg>(); }},
       {"fedprox",
        {"mu"},
        [](const Choice& c) -> Made { return c.make<FedProx>(c.number("mu", 0.01)); }},
       {"scaffold",
        {"lr"},
        [](const Choice& c) -> Made { return c.make<Scaffold>(c.number("lr", 1)); }},
       {"fedavgm",
        {"lr", "momentum"},
        [](const Choice& c) -> Made {
          return c.make<FedAvgM>(c.number("lr", 1), c.number("momentum", 0.9));
        }},
       {"diloco",
        {"lr", "momentum"},
        [](const Choice& c) -> Made {
          return c.make<DiLoCo>(c.number("lr", 0.7), c.number("momentum", 0.9));
        }},
       {"fedadam", adaptive, read_adaptive<FedAdam>},
       {"fedyogi", adaptive, read_adaptive<FedYogi>},
       {"median", {}, [](const Choice& c) -> Made { return c.make<Median>(); }},
       {"trimmed_mean",
        {"trim"},
        [](const Choice& c) -> Made { return c.make<TrimmedMean>(c.number("trim", 0.2)); }},
       {"multi_krum",
        {"faulty", "keep"},
        [](const Choice& c) -> Made {
          return c.make<MultiKrum>(c["faulty"].integer(0),
                                   c.find("keep") ? c["keep"].integer(1) : 0);
        }},
       {"fedbuff", {"buffer", "lr"}, [](const Choice& c) -> Made {
          return c.make<FedBuff>(c["buffer"].integer(1), c.number("lr", 1));
        }}});
}

void read_federation(const Setting& table, JobConfig& job) {
  const Setting keys =
      table.with_keys({"strategy", "rounds", "sites", "quorum", "fraction", "deadline", "patience",
                       "compression", "personal", "personal_batch_norm", "secure_aggregation",
                       "lora_averaging", "keep_optimizer_state"});
  FederationOptions& options = job.federation;
  if (const auto strategy = keys.find("strategy")) options.strategy = read_strategy(*strategy);
  options.rounds = keys["rounds"].integer(1, max_count);
  if (const auto name = keys.find("compression")) options.compressor = read_compression(*name);
  if (const auto list = keys.find("personal")) {
    for (const Setting& pattern : list->list()) options.personal.push_back(pattern.text());
  }
  if (const auto flag = keys.find("personal_batch_norm"))
    options.personal_batch_norm = flag->boolean();
  if (const auto flag = keys.find("keep_optimizer_state"))
    options.keep_optimizer_state = flag->boolean();

  if (const auto secure = keys.find("secure_aggregation")) {
    options.secure_aggregation = read_secure_aggregation(*secure);
  }

  if (const auto averaging = keys.find("lora_averaging")) {
    options.lora_averaging =
        static_cast<LoraAveraging>(averaging->choice({"alternate", "freeze_a", "plain"}));
  }

  if (const auto quorum = keys.find("quorum")) options.quorum = quorum->integer(1, max_count);
  job.gives_quorum = keys.find("quorum").has_value();
  if (const auto fraction = keys.find("fraction")) {
    options.fraction = fraction->positive_number();
    if (options.fraction > 1) fraction->fail("must be at most 1: it is a share of the sites");
  }
  if (const auto deadline = keys.find("deadline"))
    options.deadline = read_seconds(*deadline, 0.001);
  if (const auto patience = keys.find("patience")) job.patience = read_seconds(*patience, 0);

  if (const auto sites = keys.find("sites")) read_sites(*sites, job);
  if (job.simulation) job.sites = job.simulation->sites;
}

void read_privacy(const Setting& table, JobConfig& job) {
  const Setting keys = table.with_keys({"clip", "noise", "epsilon", "delta"});
  Privacy privacy{keys["clip"].positive_number()};
  if (const auto noise = keys.find("noise")) privacy.noise = noise->positive_number();
  if (const auto epsilon = keys.find("epsilon")) privacy.epsilon = epsilon->positive_number();
  if (const auto delta = keys.find("delta")) privacy.delta = delta->positive_number();
  in_context(keys.label(), [&] { privacy.check(); });
  if (job.recipe && !job.recipe->predicts_next_token() && !job.evaluation) {
    keys.fail(
        "rules out a survey of the sites, so [evaluate] must name public data of the same kind, to "
        "which the preparation is then fitted");
  }
  job.federation.privacy = privacy;
}

void read_coordinator(const Setting& table, JobConfig& job) {
  const Setting keys = table.with_keys({"name", "listen", "tls", "insecure", "heartbeat_timeout"});
  if (const auto name = keys.find("name")) job.cluster.name = name->text();
  if (const auto listen = keys.find("listen")) job.listen = listen->text();
  if (const auto tls = keys.find("tls")) job.cluster.tls = read_tls(*tls);
  if (const auto flag = keys.find("insecure")) job.cluster.insecure = flag->boolean();
  if (const auto timeout = keys.find("heartbeat_timeout")) {
    job.cluster.heartbeat_timeout = read_seconds(*timeout, 0.01);
  }
}

}  // namespace weft::job
