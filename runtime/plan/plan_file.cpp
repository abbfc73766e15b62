// Plans on disk.

#include <fmt/core.h>

#include <sstream>
#include <weft/model_info.hpp>

#include "runtime/data/summary.hpp"
#include "runtime/plan/container.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft {
namespace {

using namespace detail;

constexpr ContainerKind plan_kind{"plan", {'W', 'E', 'F', 'T', 'P', 'L', 'A', 'N'}, 2};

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

}  // namespace

void Plan::save(const std::filesystem::path& file) const {
  Builder builder;
  std::vector<Array> arrays;
  const auto plan = encode(builder, *this, arrays, Values::all);
  const auto specs =
      encode_list(builder, arrays, [&](const Array& array) { return encode(builder, array.spec); });
  const auto info = data().info ? encode_info(builder, *data().info) : 0;
  builder.Finish(schema::CreatePlanFile(builder, plan, specs, info));
  ContainerKind kind = plan_kind;
  if (!data().has_named_lengths()) kind.format = 1;  // Weft 0.1 can read format 1 too.
  write_container(file, kind, builder, arrays);
}

Plan Plan::load(const std::filesystem::path& file) {
  try {
    ContainerReader reader(file, plan_kind);
    const auto& root = reader.root<schema::PlanFile>();
    std::vector<Array> arrays;
    for (const schema::Spec* spec : *root.tensors()) arrays.push_back(reader.read(decode(*spec)));
    reader.finish();
    Plan plan = decode(*root.plan(), arrays);
    if (root.info() == nullptr) return plan;
    return with_info(plan, decode_info(*root.info(), plan.data().weights.size()));
  } catch (const Error& error) {
    throw Error(fmt::format("cannot load the plan {}: {}", file.string(), error.what()));
  }
}

}  // namespace weft
