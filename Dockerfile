# connflow as a BIDS App. docs/container.md says how to build and run it.
ARG BASE=debian:12-slim

FROM ${BASE} AS python
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/*
# Apptainer mounts the user's home, whose Python packages must not take the place of ours.
ENV PATH=/opt/connflow/bin:/usr/local/bin:/usr/bin:/bin \
    LANG=C.UTF-8 \
    NIPYPE_NO_ET=1 \
    PYTHONNOUSERSITE=1 \
    TEMPLATEFLOW_HOME=/opt/templateflow

FROM python AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-venv
# A bundle of certificates, for a network that inspects TLS.
ARG PIP_CERT
COPY container/requirements.txt /source/
RUN python3 -m venv /opt/connflow && pip install --no-cache-dir --no-deps -r /source/requirements.txt
COPY pyproject.toml README.md LICENSE /source/
COPY connflow /source/connflow
RUN pip install --no-cache-dir --no-deps /source && pip check
# These go into the image, so that it needs no network. The coordinate atlases are always there.
ARG ATLASES=Schaefer200
RUN mkdir /opt/templateflow \
    && if [ -n "$ATLASES" ]; then for space in MNI152NLin2009cAsym MNI152NLin6Asym; do \
        connflow fetch $ATLASES --space $space || exit 1; done; fi
COPY container/entrypoint /opt/connflow/bin/entrypoint
RUN chmod -R a+rX /opt && chmod a+x /opt/connflow/bin/entrypoint

FROM python
LABEL org.opencontainers.image.title=connflow org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /opt /opt
RUN /usr/sbin/useradd --create-home --uid 1000 connflow
USER 1000
WORKDIR /home/connflow
ENTRYPOINT ["/opt/connflow/bin/entrypoint"]
