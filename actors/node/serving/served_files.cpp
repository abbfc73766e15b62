#include "actors/node/serving/served_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <system_error>
#include <utility>
#include <weft/files.hpp>
#include <weft/ops.hpp>

#include "runtime/base/digest.hpp"
#include "runtime/base/file.hpp"
#include "runtime/data/safetensors.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::actors {
namespace {

using Path = std::filesystem::path;
using State = detail::ServedTrainer::Progress;

constexpr std::int64_t state_version = 1;

/// The SHA-256 of each tensor's SHA-256, in the order of their names.
std::string checksum_of(const Weights& weights) {
  std::string digests;
  for (const auto& [name, value] : weights) digests += detail::sha256(detail::fetch(value).bytes());
  return detail::sha256_hex(std::as_bytes(std::span(digests)));
}

/// The tensors of a file, and their checksum.
std::pair<Weights, std::string> load_checked(const Path& file) {
  Weights saved = weft::load_weights(file);
  data::Input input(file);
  const std::string stated = data::read_safetensors_metadata(input).checksum;
  std::string checksum = checksum_of(saved);
  if (!stated.empty() && stated != checksum) {
    input.fail("it is damaged: its tensors do not match their checksum");
  }
  return {std::move(saved), std::move(checksum)};
}

/// Nothing if there is no such file, or if it belongs to other weights.
std::optional<State> read_state(const Path& file, const std::string& weights_checksum) {
  if (!exists(file)) return {};
  Weights saved = load_checked(file).first;
  const auto refuse = [&](std::string_view cause) {
    throw Error(fmt::format("{} is not an optimiser's state that this version can use: {}",
                            file.string(), cause));
  };
  const auto take = [&](const std::string& name, const detail::Spec& spec) {
    const auto entry = saved.extract(name);
    if (!entry || detail::spec_of(entry.mapped()) != spec) {
      refuse(fmt::format("it lacks {} as {}", name, to_string(spec)));
    }
    return detail::fetch(entry.mapped());
  };
  const auto take_count = [&](const std::string& name) {
    constexpr std::int64_t most = std::int64_t{1} << 53;
    const std::int64_t count = *take(name, {DType::int64, {}}).data<std::int64_t>();
    if (count < 0 || count > most) refuse(fmt::format("{} is {}", name, count));
    return count;
  };
  if (const std::int64_t version = take_count("version"); version != state_version) {
    refuse(fmt::format("its version is {}, and not {}", version, state_version));
  }
  const detail::Array belongs_to = take("weights", {DType::uint8, {std::ssize(weights_checksum)}});
  State progress{take_count("steps"), take_count("calls")};
  for (const auto& [name, value] : saved) {
    if (!all_finite(detail::fetch(value))) refuse("it holds a value that is not finite");
  }
  if (!std::ranges::equal(belongs_to.bytes(), std::as_bytes(std::span(weights_checksum))))
    return {};
  progress.optimizer = std::move(saved);
  return progress;
}

void write_state(const Path& file, State progress, const std::string& weights_checksum) {
  const detail::Untracked untracked;
  Weights tensors = std::move(progress.optimizer);
  tensors["version"] = full({}, state_version, DType::int64);
  tensors["steps"] = full({}, progress.steps, DType::int64);
  tensors["calls"] = full({}, progress.calls, DType::int64);
  tensors["weights"] = from_bytes(std::as_bytes(std::span(weights_checksum)), DType::uint8,
                                  {std::ssize(weights_checksum)});
  data::write_safetensors(file, tensors, {.checksum = checksum_of(tensors)});
}

void rename_over(const Path& from, const Path& to) {
  std::error_code error;
  std::filesystem::rename(from, to, error);
  if (error) throw Error(fmt::format("cannot write {}: {}", to.string(), error.message()));
}

}  // namespace

ServedFiles::ServedFiles(const Path& state_dir, const std::string& model)
    : weights_(state_dir / (model + ".safetensors")),
      state_(state_dir / (model + ".optimizer")),
      next_state_(state_dir / (model + ".optimizer-next")) {}

void ServedFiles::make_private() const {
  for (const Path& file : {weights_, state_, next_state_}) detail::make_private(file);
}

Plan ServedFiles::load_weights(const Plan& plan) {
  auto [saved, checksum] = load_checked(weights_);
  loaded_checksum_ = std::move(checksum);
  try {
    Plan reloaded = plan.with_weights(saved);
    // No optimiser step produces a non-finite value, but a mask may hold one from the start.
    for (const auto& [name, start] : plan.weights()) {
      if (all_finite(detail::fetch(start)) && !all_finite(detail::fetch(saved.at(name)))) {
        throw Error(fmt::format("{} is not finite", name));
      }
    }
    return reloaded;
  } catch (const Error& error) {
    throw Error(fmt::format("{} does not fit it: {}", weights_.string(), error.what()));
  }
}

std::optional<State> ServedFiles::load_progress() const {
  std::optional<State> progress = read_state(next_state_, loaded_checksum_);
  if (!progress) return read_state(state_, loaded_checksum_);
  // The last save was cut short before its last step.
  rename_over(next_state_, state_);
  return progress;
}

void ServedFiles::save(const detail::ServedTrainer& model) const {
  const detail::PrivateFiles private_files;
  const Weights weights = model.weights();
  const std::string checksum = checksum_of(weights);
  write_state(next_state_, model.progress(), checksum);
  data::write_safetensors(weights_, weights, {.checksum = checksum});
  rename_over(next_state_, state_);
}

}  // namespace weft::actors
