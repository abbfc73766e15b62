#include <fmt/core.h>

#include <array>
#include <thread>
#include <weft/join.hpp>
#include <weft/threads.hpp>

#include "apps/python/bindings/driver/handles.hpp"
#include "apps/python/bindings/module.hpp"

namespace weft::python {
namespace {

std::chrono::milliseconds to_duration(std::string_view name, double seconds) {
  constexpr double most = 1e9;
  if (!(seconds >= 0)) fail(fmt::format("{} must be a number of seconds, not {}", name, seconds));
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::min(seconds, most)));
}

template <std::chrono::milliseconds ClusterOptions::* timeout>
void bind_timeout(nb::class_<ClusterOptions>& options, const char* name) {
  options.def_prop_rw(
      name,
      [](const ClusterOptions& o) { return std::chrono::duration<double>(o.*timeout).count(); },
      [name](ClusterOptions& o, double seconds) { o.*timeout = to_duration(name, seconds); });
}

void bind_options(nb::module_& module) {
  using Path = std::filesystem::path;
  nb::class_<TlsFiles>(module, "TlsFiles", "The PEM files of one end of a link.")
      .def(
          "__init__",
          [](TlsFiles* files, const Path& ca, const Path& cert, const Path& key,
             const std::optional<Path>& crl) {
            new (files) TlsFiles{absolute(ca), absolute(cert), absolute(key),
                                 crl ? absolute(*crl) : Path()};
          },
          "ca"_a, "cert"_a, "key"_a, "crl"_a = nb::none());
  nb::class_<ClusterOptions> options(module, "_ClusterOptions");
  options.def(nb::init<>())
      .def_rw("name", &ClusterOptions::name)
      .def_rw("threads", &ClusterOptions::threads)
      .def_rw("max_backlog", &ClusterOptions::max_backlog)
      .def_rw("tls", &ClusterOptions::tls)
      .def_rw("insecure", &ClusterOptions::insecure);
  bind_timeout<&ClusterOptions::connect_timeout>(options, "connect_timeout");
  bind_timeout<&ClusterOptions::heartbeat_timeout>(options, "heartbeat_timeout");
  bind_timeout<&ClusterOptions::request_timeout>(options, "request_timeout");
}

void bind_node(nb::module_& module) {
  nb::class_<Listing>(module, "Listing", "Something that a node publishes.")
      .def_prop_ro("kind",
                   [](const Listing& listing) {
                     constexpr std::array names{"tensor", "dataset", "model"};
                     return names.at(static_cast<std::size_t>(listing.kind));
                   })
      .def_ro("name", &Listing::name)
      .def_ro("tags", &Listing::tags)
      .def_ro("parts", &Listing::parts)
      .def("__repr__", [](nb::handle listing) {
        return nb::str("<{} {!r}: {}>")
            .format(listing.attr("kind"), listing.attr("name"), listing.attr("parts"));
      });

  using Name = const std::string&;
  using Self = const NodePlace&;
  nb::class_<NodePlace, Place>(module, "Node", "A node that this program drives, and its CPU.")
      .def_prop_ro("name", [](Self node) { return node.handle.name(); })
      .def(
          "cuda", [](Self node, int index) { return node.handle.cuda(index); }, "index"_a = 0,
          Guard(), "The place of one of its GPUs.")
      .def(
          "default_place", [](Self node) { return node.handle.default_place(); }, Guard(),
          "The place of the device that it was started with, such as a launched node's GPU.")
      .def(
          "tensor", [](Self node, Name name) { return node.handle.tensor(name); }, "name"_a,
          Guard(), "A published tensor, which stays on the node.")
      .def(
          "dataset", [](Self node, Name name) { return node.handle.dataset(name); }, "name"_a,
          Guard(), "A published dataset, whose owner must release more than updates.")
      .def(
          "sync", [](Self node) { node.handle.sync(); }, Guard(),
          "Waits until the node has done all that was asked of it, and raises its first failure.")
      .def(
          "holdings",
          [](Self node) {
            const Holdings held = node.handle.holdings();
            return std::map<std::string, std::uint64_t>{{"tensors", held.tensors},
                                                        {"bytes", held.bytes}};
          },
          Guard())
      .def("list", [](Self node) { return node.handle.list(); }, Guard(), "What it publishes.");

  module.def(
      "join",
      [](const std::vector<std::pair<NodePlace, std::string>>& datasets, std::int64_t batch_size,
         bool shuffle, std::uint64_t seed) {
        std::vector<std::pair<Node, std::string>> named;
        named.reserve(datasets.size());
        for (const auto& [node, name] : datasets) named.emplace_back(node.handle, name);
        return join(named, {batch_size, shuffle, seed});
      },
      "datasets"_a, "batch_size"_a = LoaderOptions().batch, "shuffle"_a = true, "seed"_a = 0,
      Guard(), "Matches the rows of published datasets by id, for vertical learning.");
}

}  // namespace

void OpenCluster::close() {
  is_closed_ = true;
  const std::weak_ptr<Cluster> ending = cluster_.exchange(nullptr);
  // The wait is limited, since a signal handler may close a cluster that its own thread is using.
  for (int tries = 0; tries < 200 && !ending.expired(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void bind_cluster(nb::module_& module) {
  bind_options(module);
  bind_node(module);
  module.def("set_num_threads", set_threads, "count"_a, Guard(),
             "How many threads one computation in this process may use. The default is 1.");
  module.def("get_num_threads", threads);
  module.def("is_launched", is_launched,
             "Whether `weft launch` has started this program, so that `Cluster.launched` works.");

  using Text = const std::string&;
  nb::class_<OpenCluster>(module, "_Cluster")
      .def(nb::init<const ClusterOptions&>(), "options"_a, Guard())
      .def("close", &OpenCluster::close, Guard())
      .def("spawn",
           [](OpenCluster& open, const SiteConfig& config) {
             return open.use([&](Cluster& cluster) { return NodePlace(cluster.spawn(config)); });
           })
      .def("serve",
           [](OpenCluster& open, const SiteConfig& config) {
             return open.use([&](Cluster& cluster) { return cluster.serve(config); });
           })
      .def("site",
           [](OpenCluster& open, const NodePlace& node) {
             return open.use([&](Cluster& cluster) { return cluster.site(node.handle); });
           })
      .def("connect",
           [](OpenCluster& open, Text address) {
             return open.use([&](Cluster& cluster) { return NodePlace(cluster.connect(address)); });
           })
      .def("invite",
           [](OpenCluster& open, Text address) {
             open.use([&](Cluster& cluster) { cluster.invite(address); });
           })
      .def("listen",
           [](OpenCluster& open, Text address) {
             return open.use([&](Cluster& cluster) { return cluster.listen(address); });
           })
      .def("launched",
           [](OpenCluster& open) {
             const auto nodes = open.use([](Cluster& cluster) { return cluster.launched(); });
             return std::vector<NodePlace>(nodes.begin(), nodes.end());
           })
      .def("nodes",
           [](OpenCluster& open) {
             const auto nodes = open.use([](Cluster& cluster) { return cluster.nodes(); });
             return std::vector<NodePlace>(nodes.begin(), nodes.end());
           })
      .def("wait_for",
           [](OpenCluster& open, std::size_t count, double seconds) {
             const auto timeout = to_duration("timeout", seconds);
             return open.use([&](Cluster& cluster) { return cluster.wait_for(count, timeout); });
           })
      .def("find",
           [](OpenCluster& open, const std::vector<std::string>& words) {
             std::vector<std::pair<NodePlace, Listing>> found;
             for (const Found& one : open.use([&](Cluster& c) { return c.find(words); })) {
               found.emplace_back(one.node, one.listing);
             }
             return found;
           })
      .def("sync", [](OpenCluster& open) { open.use([](Cluster& cluster) { cluster.sync(); }); })
      .def("traffic", [](OpenCluster& open) {
        const Traffic bytes = open.use([](Cluster& cluster) { return cluster.traffic(); });
        return std::pair(bytes.sent, bytes.received);
      });
}

}  // namespace weft::python
