#include "runtime/plan/frozen_weights.hpp"

#include <fmt/core.h>

#include "runtime/base/digest.hpp"
#include "runtime/base/text.hpp"
#include "runtime/plan/container.hpp"
#include "runtime/plan/frozen_file.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft::detail {
namespace {

namespace fs = std::filesystem;

constexpr ContainerKind frozen_kind{
    "file of frozen weights", {'W', 'E', 'F', 'T', 'F', 'R', 'O', 'Z'}, 1};
constexpr std::size_t digits_in_name = 16;

std::vector<std::size_t> frozen_positions(const PlanData& plan) {
  const std::vector<bool> frozen = plan.frozen();
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (frozen[i]) positions.push_back(i);
  }
  return positions;
}

/// Checks the whole file against the plan, and hands each value to `take` with its position.
void read_frozen_file(const fs::path& file, std::string_view id, const PlanData& plan,
                      const std::function<void(std::size_t, Array)>& take) {
  ContainerReader reader(file, frozen_kind);
  const auto& root = reader.root<schema::FrozenFile>();
  const std::vector<std::size_t> positions = frozen_positions(plan);
  const auto require_own = [](bool holds) {
    if (!holds) throw Error("it has the weights of another model");
  };
  require_own(root.id()->string_view() == id && root.tensors()->size() == positions.size());
  auto position = positions.begin();
  for (const schema::Spec* stored : *root.tensors()) {
    const Spec spec = decode(*stored);
    require_own(spec == plan.weights[*position].value.spec);
    take(*position++, reader.read(spec));
  }
  reader.finish();
}

bool is_intact(const fs::path& file, std::string_view id, const PlanData& plan) {
  try {
    read_frozen_file(file, id, plan, [](std::size_t /*position*/, const Array& /*value*/) {});
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::optional<std::string> frozen_digest(const PlanData& plan, std::size_t weight) {
  const PlanData::Weight& entry = plan.weights[weight];
  const auto known = plan.digests.find(entry.name);
  if (known != plan.digests.end()) return known->second;
  if (!entry.value.memory) return {};
  return sha256_hex(entry.value.bytes());
}

Plan with_frozen_digests(const Plan& plan) {
  PlanData copy = plan.data();
  for (const std::size_t i : frozen_positions(copy)) {
    if (const auto digest = frozen_digest(copy, i)) copy.digests[copy.weights[i].name] = *digest;
  }
  return Plan(std::make_shared<const PlanData>(std::move(copy)));
}

Plan without_frozen_values(const Plan& plan) {
  PlanData copy = plan.data();
  for (const std::size_t i : frozen_positions(copy)) copy.weights[i].value.memory.reset();
  return Plan(std::make_shared<const PlanData>(std::move(copy)));
}

std::map<std::uint32_t, std::string> replace_by_digests(Plan& plan) {
  if (plan.data().digests.empty()) return {};
  PlanData copy = plan.data();
  std::map<std::uint32_t, std::string> digests;
  for (const auto& [name, digest] : copy.digests) {
    const std::size_t position = copy.find(name).value();
    Array& value = copy.weights[position].value;
    if (value.spec.bytes() >= least_bytes_sent_apart) value.memory.reset();
    if (!value.memory) digests.emplace(position, digest);
  }
  plan = Plan(std::make_shared<const PlanData>(std::move(copy)));
  return digests;
}

Plan with_claimed_digests(const Plan& plan, const std::map<std::uint32_t, std::string>& digests) {
  if (digests.empty()) return plan;
  PlanData copy = plan.data();
  const std::vector<bool> frozen = copy.frozen();
  for (const auto& [position, digest] : digests) {
    if (position >= frozen.size() || !frozen[position] || copy.weights[position].value.memory) {
      throw Error("a digest is not of a frozen weight that comes without its value");
    }
    if (!is_sha256_hex(digest)) throw Error("a weight's digest is not 64 hex digits");
    copy.digests[copy.weights[position].name] = digest;
  }
  return Plan(std::make_shared<const PlanData>(std::move(copy)));
}

std::string frozen_id(const PlanData& plan) {
  std::string text;
  for (const std::size_t i : frozen_positions(plan)) {
    text += fmt::format("{} {}\n", to_string(plan.weights[i].value.spec),
                        frozen_digest(plan, i).value());
  }
  return sha256_hex(std::as_bytes(std::span(text)));
}

std::string frozen_file_name(std::string_view id) {
  if (!is_sha256_hex(id)) throw Error("it is damaged: the id of its frozen weights is not one");
  return fmt::format("frozen-{}.weights", id.substr(0, digits_in_name));
}

bool is_sha256_hex(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_frozen_file(const fs::path& file) {
  const std::string name = file.filename();
  return name.starts_with("frozen-") && name.ends_with(".weights") &&
         name.size() == frozen_file_name(std::string(64, '0')).size();
}

void save_frozen_file(const fs::path& folder, const Plan& model) {
  const PlanData& plan = model.data();
  const std::string id = frozen_id(plan);
  const fs::path file = folder / frozen_file_name(id);
  if (is_intact(file, id, plan)) return;
  std::vector<Array> values;
  for (const std::size_t i : frozen_positions(plan)) values.push_back(plan.weights[i].value);
  Builder builder;
  const auto specs =
      encode_list(builder, values, [&](const Array& value) { return encode(builder, value.spec); });
  builder.Finish(schema::CreateFrozenFile(builder, builder.CreateString(id), specs));
  write_container(file, frozen_kind, builder, values);
}

std::optional<fs::path> find_frozen_file(const fs::path& plan_file, std::string_view id) {
  constexpr int most_levels_up = 4;
  const std::string name = frozen_file_name(id);
  std::error_code ignored;
  fs::path folder = fs::weakly_canonical(fs::absolute(plan_file, ignored), ignored).parent_path();
  for (int level = 0; level <= most_levels_up; ++level, folder = folder.parent_path()) {
    if (fs::is_regular_file(folder / name, ignored)) return folder / name;
  }
  return {};
}

Plan with_frozen_from_file(const Plan& plan, const fs::path& plan_file, std::string_view id) {
  const std::optional<fs::path> file = find_frozen_file(plan_file, id);
  if (!file) {
    throw Error(
        fmt::format("its frozen weights are in {}, which must be beside it. Copy that file from "
                    "the run's folder too, or make one whole file there with weft export",
                    frozen_file_name(id)));
  }
  PlanData whole = plan.data();
  try {
    read_frozen_file(*file, id, plan.data(), [&](std::size_t position, Array value) {
      whole.weights[position].value = std::move(value);
    });
  } catch (const Error& error) {
    throw Error(fmt::format("cannot read {}: {}", file->string(), error.what()));
  }
  return Plan(std::make_shared<const PlanData>(std::move(whole)));
}

}  // namespace weft::detail
