// Plans on disk.

#include <fmt/core.h>

#include <sstream>
#include <weft/model_info.hpp>

#include "runtime/data/summary.hpp"
#include "runtime/plan/container.hpp"
#include "runtime/plan/frozen_file.hpp"
#include "runtime/plan/frozen_weights.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft {
namespace {

using namespace detail;

constexpr ContainerKind plan_kind{"plan", {'W', 'E', 'F', 'T', 'P', 'L', 'A', 'N'}, 3};

Offset<schema::ModelInfo> encode_info(Builder& builder, const ModelInfo& info) {
  Offset<flatbuffers::String> preparation;
  if (info.preparation) preparation = builder.CreateString(data::to_json(*info.preparation));
  std::string personal;
  for (const std::string& name : info.personal) personal += name + '\n';
  return schema::CreateModelInfo(builder, preparation, builder.CreateString(personal),
                                 info.diverged);
}

ModelInfo decode_info(const schema::ModelInfo& table, std::size_t weights) {
  ModelInfo info{.diverged = table.diverged()};
  if (const auto* json = table.preparation()) {
    info.preparation = data::read_preparation(json->string_view());
  }
  std::istringstream names(flatbuffers::GetString(table.personal()));
  for (std::string name; info.personal.size() < weights && std::getline(names, name);) {
    info.personal.push_back(name);
  }
  return info;
}

/// With a `frozen_id`, the frozen weights are left to the file that has that id.
void write_plan(const std::filesystem::path& file, const Plan& model,
                const std::string& frozen_id) {
  const bool is_whole = frozen_id.empty();
  Builder builder;
  std::vector<Array> arrays;
  const auto plan =
      encode(builder, is_whole ? model : without_frozen_values(model), arrays, Values::all);
  const auto specs =
      encode_list(builder, arrays, [&](const Array& array) { return encode(builder, array.spec); });
  const auto info = model.data().info ? encode_info(builder, *model.data().info) : 0;
  const auto id = is_whole ? 0 : builder.CreateString(frozen_id);
  builder.Finish(schema::CreatePlanFile(builder, plan, specs, info, id));
  // The oldest format that will do. Weft 0.1 reads format 1.
  ContainerKind kind = plan_kind;
  if (is_whole) kind.format = model.data().has_named_lengths() ? 2 : 1;
  write_container(file, kind, builder, arrays);
}

Plan read_plan(const std::filesystem::path& file, Storage storage) {
  try {
    ContainerReader reader(file, plan_kind, storage);
    const auto& root = reader.root<schema::PlanFile>();
    std::vector<Array> arrays;
    for (const schema::Spec* spec : *root.tensors()) arrays.push_back(reader.read(decode(*spec)));
    reader.finish();
    Plan plan = decode(*root.plan(), arrays);
    if (const auto* id = root.frozen_id())
      plan = with_frozen_from_file(plan, file, id->string_view());
    if (root.info() == nullptr) return plan;
    return with_info(plan, decode_info(*root.info(), plan.data().weights.size()));
  } catch (const Error& error) {
    throw Error(fmt::format("cannot load the plan {}: {}", file.string(), error.what()));
  }
}

}  // namespace

void Plan::save(const std::filesystem::path& file) const {
  write_plan(file, *this, "");
}

void detail::save_without_frozen(const std::filesystem::path& file, const Plan& model) {
  const std::string id = frozen_id(model.data());
  if (!find_frozen_file(file, id)) save_frozen_file(file.parent_path(), model);
  write_plan(file, model, id);
}

std::optional<std::string> detail::frozen_file_needed(const std::filesystem::path& plan_file) {
  const ContainerReader reader(plan_file, plan_kind);
  const auto* id = reader.root<schema::PlanFile>().frozen_id();
  return id != nullptr ? std::optional(frozen_file_name(id->string_view())) : std::nullopt;
}

Plan Plan::load(const std::filesystem::path& file) {
  return read_plan(file, Storage::memory);
}

Plan Plan::map(const std::filesystem::path& file) {
  return read_plan(file, Storage::mapped);
}

}  // namespace weft
