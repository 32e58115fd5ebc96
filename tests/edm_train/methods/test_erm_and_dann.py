import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from tests.edm_train.methods.workbench import (
    build,
    gradient,
    inputs_to,
    left_on,
    make_batch,
    plain_loss,
    take_step,
)


def test_erm_averages_the_real_and_synthetic_losses(pretrained):
    method, batch = build("erm", True, pretrained, batch_norm="frozen"), make_batch(True)
    real, synthetic = (plain_loss(method.network, part) for part in (batch.real, batch.synthetic))
    assert_close(take_step(method, batch), (real + synthetic) / 2)


@pytest.mark.parametrize("name", ["erm", "dann"])
@pytest.mark.parametrize(("synthetic", "factor"), [(True, 2), (False, 1)])
def test_adding_the_losses_doubles_the_gradient_if_there_are_two(name, synthetic, factor):
    averaging, adding = build(name, synthetic), build(name, synthetic, synthetic_loss="add")
    take_step(averaging, make_batch(synthetic))
    take_step(adding, make_batch(synthetic))
    assert_close(left_on(adding), factor * left_on(averaging))


def test_erm_as_its_authors_ran_it_adds_two_separate_passes():
    method = build("erm", True, batch_norm="synthetic-apart", synthetic_loss="add")
    batch = make_batch(True)
    expected = plain_loss(method.network, batch.real) + plain_loss(method.network, batch.synthetic)
    assert_close(take_step(method, batch), expected)


@pytest.mark.parametrize("alpha", [0.0, 0.3])
def test_dann_reverses_the_domain_gradient_into_the_features_only(alpha):
    method, batch = build("dann", True, alpha=alpha), make_batch(True)
    network, discriminator = method.network, method.discriminator
    guesses = discriminator(network.features(batch.images))
    assert guesses.shape[1] == 4
    class_loss, domain_loss = plain_loss(network, batch), cross_entropy(guesses, batch.domains)
    take_step(method, batch)
    assert_close(left_on(network), gradient(class_loss - alpha * domain_loss, network))
    assert_close(left_on(discriminator), gradient(domain_loss, discriminator))


def test_dann_s_default_adversary_is_weak_without_pretrained_weights(pretrained):
    assert (build("dann").alpha, build("dann", config=pretrained).alpha) == (0.01, 1)


def test_dann_can_give_synthetic_images_their_source_label():
    method, batch = build("dann", True, synthetic_domain="source"), make_batch(True)
    guesses = method.discriminator(method.network.features(batch.images))
    assert guesses.shape[1] == 3
    labels = torch.tensor(2 * (4 * [0] + 4 * [1] + 4 * [2]))
    expected = plain_loss(method.network, batch) + cross_entropy(guesses, labels)
    assert_close(take_step(method, batch), expected)


def test_dann_as_its_authors_ran_it_adds_the_entropies_of_two_passes():
    method = build(
        "dann",
        True,
        alpha=1,
        batch_norm="synthetic-apart",
        synthetic_loss="add",
        synthetic_domain="source",
        domain_loss="entropy",
    )
    network, batch = method.network, make_batch(True)
    class_loss = entropy = 0
    for part in batch.real, batch.synthetic:
        chances = method.discriminator(network.features(part.images)).softmax(1)
        class_loss += plain_loss(network, part)
        entropy -= (chances * chances.log()).sum(1).mean()
    take_step(method, batch)
    assert_close(left_on(network), gradient(class_loss - entropy, network))
    assert_close(left_on(method.discriminator), gradient(entropy, method.discriminator))


def test_the_discriminator_sees_all_domains_at_once_even_if_the_backbone_does_not():
    method = build("dann", batch_norm="per-domain")
    seen = inputs_to(method.discriminator)
    take_step(method, make_batch())
    assert [len(features) for features in seen] == [12]
