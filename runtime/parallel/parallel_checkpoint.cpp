#include "runtime/parallel/parallel_checkpoint.hpp"

#include <fmt/format.h>

#include <random>
#include <weft/checkpoint.hpp>

#include "runtime/base/text.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/parallel/stage_batch.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/step_runner.hpp"

namespace weft::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* index_name = "index";
constexpr std::string_view part_prefix = "part-";

std::map<std::string, std::string> index_settings(const TrainingConfig& config) {
  return {{"parallel format", "1"},
          {"model", config.model.fingerprint()},
          {"optimiser", fmt::format("{}", fmt::join(state_names(config.optimizer), " "))}};
}

std::string state_key(const std::string& weight, std::string_view part) {
  return fmt::format("{}/{}", weight, part);
}

template <Element T>
T index_number(const Checkpoint& index, const std::string& name) {
  const auto found = index.state.find(name);
  if (found != index.state.end() && spec_of(found->second) == Spec{dtype_of<T>, {}}) {
    const T value = *fetch(found->second).data<T>();
    constexpr std::int64_t most = std::int64_t{1} << 60;
    if (std::floating_point<T> || (value >= 0 && value <= static_cast<T>(most))) return value;
  }
  throw Error(fmt::format("its index has no valid \"{}\"", name));
}

void read_part(const Checkpoint& part, const TrainingConfig& config, WeightParts& weights) {
  const PlanData& model = config.model.data();
  for (const auto& [name, value] : part.model) {
    const std::optional<std::size_t> position = model.find(name);
    if (!position) throw Error(fmt::format("the model has no weight \"{}\"", printable(name)));
    std::vector<Array>& tensors = weights[*position] = {fetch(value)};
    for (const std::string_view state : state_names(config.optimizer)) {
      const auto found = part.state.find(state_key(name, state));
      if (found != part.state.end()) tensors.push_back(fetch(found->second));
    }
    const bool fits = std::ranges::all_of(tensors, [&](const Array& tensor) {
      return tensor.spec == model.weights[*position].value.spec;
    });
    if (!fits) throw Error(fmt::format("\"{}\" has another type or shape", printable(name)));
  }
}

ParallelCheckpoint read_parallel_checkpoint(const fs::path& folder, const TrainingConfig& config) {
  Checkpoint index = Checkpoint::load(folder / index_name);
  const auto expected = index_settings(config);
  if (index.settings["parallel format"] != expected.at("parallel format")) {
    throw Error("it is not of parallel training, or needs a newer Weft");
  }
  for (const auto& [name, value] : expected) {
    if (index.settings[name] != value) throw Error("it is of another " + name);
  }
  const auto count = [&](const char* name) { return index_number<std::int64_t>(index, name); };
  ParallelCheckpoint checkpoint{{count("steps"), index.round, count("round_steps"),
                                 count("samples"), index_number<double>(index, "numerator"),
                                 index_number<double>(index, "denominator")}};
  if (index.job.find('/') != std::string::npos) throw Error("its index has no valid id");
  for (std::size_t number = 0; std::cmp_less(number, count("parts")); ++number) {
    read_part(Checkpoint::map(part_file(folder, index.job, number)), config, checkpoint.weights);
  }
  const PlanData& model = config.model.data();
  const std::vector<bool> frozen = model.frozen();
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (frozen[i] != checkpoint.weights.contains(i)) continue;
    throw Error(fmt::format("it {} \"{}\"", frozen[i] ? "has trained the frozen weight" : "lacks",
                            printable(model.weights[i].name)));
  }
  return checkpoint;
}

}  // namespace

std::string new_checkpoint_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

fs::path part_file(const fs::path& folder, const std::string& id, std::size_t number) {
  return folder / fmt::format("{}{}-{}", part_prefix, id, number);
}

void save_checkpoint_part(const fs::path& file, const TrainingConfig& config,
                          const WeightParts& weights) {
  const std::vector<std::string_view> states = state_names(config.optimizer);
  Checkpoint part;
  for (const auto& [position, tensors] : weights) {
    const std::string& name = config.model.data().weights[position].name;
    part.model[name] = wrap(tensors[0]);
    for (std::size_t i = 1; i < tensors.size(); ++i) {
      part.state[state_key(name, states[i - 1])] = wrap(tensors[i]);
    }
  }
  part.save(file);
}

void save_checkpoint_index(const fs::path& folder, const std::string& id, std::size_t parts,
                           const TrainingConfig& config, const TrainingPosition& position) {
  const auto number = [](auto value) { return wrap(scalar_array(value)); };
  Checkpoint index{.job = id, .round = position.round, .settings = index_settings(config)};
  index.state = {{"parts", number(static_cast<std::int64_t>(parts))},
                 {"steps", number(position.steps)},
                 {"round_steps", number(position.round_steps)},
                 {"samples", number(position.samples)},
                 {"numerator", number(position.numerator)},
                 {"denominator", number(position.denominator)}};
  index.save(folder / index_name);

  std::error_code ignored;  // A part that stays only takes room.
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    const std::size_t dash = part_prefix.size() + id.size();
    const bool is_part = name.starts_with(part_prefix) && name.size() > dash && name[dash] == '-' &&
                         name.find_first_not_of("0123456789abcdef", part_prefix.size()) == dash;
    if (is_part && name.substr(part_prefix.size(), id.size()) != id) fs::remove(entry, ignored);
  }
}

ParallelCheckpoint map_parallel_checkpoint(const fs::path& folder, const TrainingConfig& config) {
  try {
    return read_parallel_checkpoint(folder, config);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot resume from {}: {}", folder.string(), error.what()));
  }
}

}  // namespace weft::detail
