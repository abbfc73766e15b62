// A model with two inputs, two outputs and a free sequence length, with its loss and random rows.

#pragma once

#include <weft/weft.hpp>

namespace weft::test {

/// Gives each token one of three tags, and each sentence a score.
struct Tagger : nn::Module {
  nn::Embedding& words = add<nn::Embedding>("words", 10, 4);
  nn::Linear& tag = add<nn::Linear>("tag", 4, 3);
  nn::Linear& score = add<nn::Linear>("score", 4, 1);

  Tensor forward(const Tensor& ids) override { return tanh(words(ids)); }

  std::vector<Tensor> outputs(const Tensor& ids, const Tensor& mask) {
    const Tensor hidden = (*this)(ids)*unsqueeze(mask, 2);
    return {tag(hidden), squeeze(score(sum(hidden, 1)), 1) / sum(mask, 1)};
  }

  Plan plan() {
    const Dim sequence = free_length("sequence");
    return trace([&](const std::vector<Tensor>& in) { return outputs(in[0], in[1]); },
                 {{"ids", {batch, sequence}, DType::int64}, {"mask", {batch, sequence}}})
        .with_output_names({"logits", "score"});
  }
};

/// Of the logits, the score, the tags and the rating.
inline std::vector<Tensor> tagger_loss(const std::vector<Tensor>& in) {
  return {cross_entropy(reshape(in[0], {-1, 3}), flatten(in[2]), {.ignore_index = -100}) +
          0.5 * mse_loss(in[1], in[3])};
}

inline std::vector<Port> tagger_loss_inputs() {
  const Dim tokens = free_length("tokens");
  return {{"logits", {batch, tokens, 3}},
          {"score", {batch}},
          {"tags", {batch, tokens}, DType::int64},
          {"rating", {batch}}};
}

/// Sentences that are padded to `length`. The padding has the tag -100, which the loss ignores.
inline Dataset sentences(std::int64_t count, std::int64_t length) {
  const Tensor ids = (rand({count, length}) * 10).to(DType::uint8);
  const Tensor mask = le(arange(length), rand({count, 1}) * length);
  const Tensor tags = where(mask, (ids.to(DType::float32) / 4).to(DType::int64), -100);
  return Dataset({{"ids", ids}, {"mask", mask}}, {{"tags", tags}, {"rating", randn({count})}});
}

/// The loss by eager ops, with the gradients that backward() finds.
inline Tensor eager_loss(Tagger& model, const Dataset& rows) {
  const NamedTensors x = rows.named_features();
  const NamedTensors y = rows.named_labels();
  std::vector<Tensor> values =
      model.outputs(x.at("ids").to(DType::int64), x.at("mask").to(DType::float32));
  values.insert(values.end(), {y.at("tags"), y.at("rating")});
  return tagger_loss(values)[0];
}

}  // namespace weft::test
