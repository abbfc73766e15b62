#include "tests/support/nodes.hpp"

#include <fmt/format.h>

#include <array>
#include <csignal>
#include <weft/files.hpp>

#include "actors/cluster/runtime.hpp"

namespace weft::test {
namespace {

std::string list_key(std::string_view key, const std::vector<std::string>& words) {
  return words.empty() ? "" : fmt::format("{} = ['{}']\n", key, fmt::join(words, "', '"));
}

std::string tags_key(const std::vector<std::string>& tags) {
  return list_key("tags", tags);
}

std::string terms_keys(const PublishedDataset& dataset) {
  constexpr std::array releases{"updates", "activations", "anything"};
  std::string text =
      fmt::format("release = '{}'\n", releases.at(static_cast<std::size_t>(dataset.release)));
  if (dataset.min_rows) text += fmt::format("min_rows = {}\n", *dataset.min_rows);
  text += list_key("allow", dataset.allow) + list_key("release_to", dataset.release_to);
  if (!dataset.approved) return text;
  return text +
         (dataset.approved->empty() ? "approved = []\n" : list_key("approved", *dataset.approved));
}

std::string limits_table(const Limits& limits) {
  const auto& [tensor_bytes, driver_bytes, plan_instructions, run_seconds, frozen_cache_bytes] =
      limits;
  return fmt::format("[limits]\ntensor_bytes = {}\nplan_instructions = {}\nrun_seconds = {}\n",
                     tensor_bytes, plan_instructions, run_seconds) +
         fmt::format("frozen_cache_bytes = {}\n", frozen_cache_bytes) +
         (driver_bytes != 0 ? fmt::format("driver_bytes = {}\n", driver_bytes) : "");
}

std::string optimizer_key(const optim::SGDOptions& sgd) {
  return fmt::format(
      "optimizer = {{ type = 'sgd', lr = {}, momentum = {}, weight_decay = {}, nesterov = {} }}\n",
      sgd.lr, sgd.momentum, sgd.weight_decay, sgd.nesterov);
}

template <class Adam>
std::string optimizer_key(const Adam& adam) {
  return fmt::format(
      "optimizer = {{ type = '{}', lr = {}, betas = [{}, {}], eps = {}, weight_decay = {} }}\n",
      std::same_as<Adam, optim::AdamWOptions> ? "adamw" : "adam", adam.lr, adam.beta1, adam.beta2,
      adam.eps, adam.weight_decay);
}

/// Writes the config as a site's file, with the files that it names, and returns its path.
std::filesystem::path write_site(const SiteConfig& site, const Scratch& scratch) {
  std::string text = fmt::format("name = '{}'\nlisten = '{}'\ndirect = {}\ndevice = '{}'\n",
                                 site.name, site.listen, site.direct, to_string(site.device));
  text += list_key("trust", site.trust);
  int files = 0;
  const auto file_for = [&](std::string_view key) {
    const std::string file = fmt::format("{}-{}.{}", site.name, ++files, key);
    text += fmt::format("{} = '{}'\n", key, file);
    return scratch / file;
  };
  if (!site.state_dir.empty()) text += fmt::format("state_dir = '{}'\n", site.state_dir.string());
  if (!site.join_key.empty()) scratch.write(file_for("join_key_file"), site.join_key + "\n");
  for (const auto& [name, dataset] : site.datasets) {
    text += fmt::format("[datasets.'{}']\n{}", name, tags_key(dataset.tags));
    text += terms_keys(dataset);
    const auto& rows = std::get<Dataset>(dataset.rows);
    for (const auto& [kind, tensors] : std::map<std::string, NamedTensors>{
             {"features", rows.named_features()}, {"labels", rows.named_labels()}}) {
      for (const auto& [own, tensor] : tensors)
        save_npy(file_for(own == kind ? kind : kind + "." + own), tensor);
    }
    if (dataset.ids.empty()) continue;
    scratch.write(file_for("ids"), fmt::format("{}\n", fmt::join(dataset.ids, "\n")));
  }
  for (const auto& [name, tensor] : site.tensors) {
    text += fmt::format("[tensors.'{}']\n{}", name, tags_key(tensor.tags));
    save_npy(file_for("file"), tensor.value);
  }
  for (const auto& [name, model] : site.models) {
    text += fmt::format("[models.'{}']\n{}", name, tags_key(model.tags));
    text += fmt::format("seed = {}\n", model.seed);
    model.plan.save(file_for("file"));
    if (!model.optimizer) continue;
    text += std::visit([](const auto& rule) { return optimizer_key(rule); }, *model.optimizer);
  }
  return scratch.write(site.name + ".toml", text + limits_table(site.limits));
}

}  // namespace

Nodes::Nodes(Where where) : where_(where) {
  previous_handler_ = set_log_handler([this](LogLevel, std::string_view line) {
    const std::lock_guard lock(mutex_);
    log_.append(line).push_back('\n');
  });
}

Nodes::~Nodes() {
  cluster_.reset();
  servers_.reset();
  set_log_handler(previous_handler_);
}

Cluster& Nodes::cluster() {
  if (!cluster_) cluster_.emplace(options);
  return *cluster_;
}

Node Nodes::start(const std::string& name, const Datasets& datasets, Device device) {
  return start(SiteConfig{.name = name, .datasets = datasets, .device = device});
}

Node Nodes::start(const SiteConfig& config) {
  return where_ == Where::in_process ? cluster().spawn(config) : cluster().connect(serve(config));
}

std::string Nodes::serve(const std::string& name, const Datasets& datasets, Device device) {
  return serve(SiteConfig{.name = name, .datasets = datasets, .device = device});
}

std::string Nodes::serve(SiteConfig config) {
  config.listen = "127.0.0.1:0";
  // On the terms of a node that was spawned, so that one test serves for both.
  config.trust.push_back(options.name.empty() ? "home" : options.name);
  config.trust.emplace_back("mock");  // The name of a Wire.
  for (auto& [name, dataset] : config.datasets) dataset.min_rows = dataset.min_rows.value_or(1);
  if (where_ == Where::in_process) {
    if (!servers_) servers_.emplace(options);
    return servers_->serve(config).address();
  }
  processes_[config.name] = std::make_unique<Process>(
      weft_command({"node", "--config", write_site(config, scratch_), "--heartbeat-timeout",
                    fmt::format("{}", actors::seconds(options.heartbeat_timeout))}));
  return process(config.name).wait_for_line("listening on ");
}

void Nodes::stop(const std::string& name) {
  destroy_cluster();
  if (where_ == Where::in_process) return;
  process(name).signal(SIGTERM);
  BOOST_TEST(process(name).wait().status == 0);
}

Node Nodes::restart(const SiteConfig& config) {
  stop(config.name);
  return start(config);
}

void Nodes::kill(const Node& node) {
  if (where_ == Where::in_process) {
    node.state()->local->router->close("it was killed");
  } else {
    process(node.name()).signal(SIGKILL);
    process(node.name()).wait();
  }
}

std::string Nodes::log() const {
  const std::lock_guard lock(mutex_);
  std::string all = log_;
  for (const auto& [name, child] : processes_) all += child->err();
  return all;
}

}  // namespace weft::test
