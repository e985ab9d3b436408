import cllbench


def prepare(features, labels):
    return {"last": features.new_zeros(len(labels), labels.K + 1)}


@cllbench.register_method("remember", prepare=prepare)
def remember(outputs, batch):
    drift = (outputs - batch.state["last"][batch.indices]).square().mean()
    batch.state["last"][batch.indices] = outputs.detach()
    return cllbench.concealed_risk(outputs, batch.answers, L=batch.L) + drift
