#include <weft/loader.hpp>

#include "apps/python/bindings/call.hpp"
#include "apps/python/bindings/module.hpp"
#include "apps/python/bindings/plan_call.hpp"

namespace weft::python {
namespace {

/// An array, which gets the name `usual`, or a mapping of arrays.
NamedTensors named_arrays(nb::handle arrays, const char* usual) {
  if (arrays.is_none()) return {};
  if (nb::isinstance(arrays, nb::module_::import_("collections.abc").attr("Mapping"))) {
    return as_weights(arrays);
  }
  const nb::dict alone;
  alone[usual] = arrays;
  return as_weights(alone);
}

template <class Batch, class Loader>
void bind_epochs(nb::class_<Loader>& loader) {
  nb::class_<Epoch<Batch>>(loader, "Epoch")
      .def(
          "__iter__", [](Epoch<Batch>& epoch) -> Epoch<Batch>& { return epoch; },
          nb::rv_policy::none)
      .def(
          "__next__",
          [](Epoch<Batch>& epoch) {
            if (epoch == std::default_sentinel) throw nb::stop_iteration();
            Batch next = *epoch;
            ++epoch;
            return next;
          },
          Guard());
  loader.def("__len__", &Loader::size)
      .def_prop_ro("rows", &Loader::rows)
      .def("__iter__", &Loader::begin, nb::keep_alive<0, 1>(), Guard());
}

template <class Rows>
void bind_loader_of(nb::class_<DataLoader>& loader) {
  loader.def(
      "__init__",
      [](DataLoader* made, const Rows& rows, std::int64_t batch_size, bool shuffle,
         std::uint64_t seed) { new (made) DataLoader(rows, {batch_size, shuffle, seed}); },
      "dataset"_a, "batch_size"_a = LoaderOptions().batch, "shuffle"_a = true, "seed"_a = 0);
}

}  // namespace

void bind_datasets(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset", "Features and perhaps labels, at home or on a node.")
      .def(
          "__init__",
          [](Dataset* rows, nb::handle features, nb::handle labels) {
            new (rows) Dataset(named_arrays(features, "features"), named_arrays(labels, "labels"));
          },
          "features"_a, "labels"_a = nb::none(), "Each is an array, or a dict of arrays by name.")
      .def("__len__", &Dataset::size)
      .def_prop_ro("features", &Dataset::features, nb::rv_policy::move)
      .def_prop_ro("labels", &Dataset::labels, nb::rv_policy::move)
      .def("named_features", &Dataset::named_features)
      .def("named_labels", &Dataset::named_labels)
      .def_prop_ro("device", &Dataset::place, nb::rv_policy::move)
      .def("select", &Dataset::select, "rows"_a, Guard())
      .def(
          "to", [](const Dataset& rows, const Where& device) { return rows.to(device.place()); },
          "device"_a, Guard());

  nb::class_<DataLoader> loader(module, "DataLoader",
                                "The batches of datasets, each where its rows are.");
  bind_loader_of<Dataset>(loader);
  bind_loader_of<std::vector<Dataset>>(loader);
  bind_epochs<Dataset>(loader);
  nb::class_<JoinedLoader> joined(module, "JoinedLoader", "Gives one batch for each dataset.");
  bind_epochs<std::vector<Dataset>>(joined);
}

}  // namespace weft::python
